"""What the tests share: models to run, ways to judge results, and where the files are."""
