//! The names of models, and which names are safe in a path.

use percent_encoding::percent_decode_str;

use crate::{Error, Result};

/// What follows `hf:`.
#[derive(Debug, PartialEq)]
pub struct Name<'a> {
    /// `OWNER/REPO`
    pub repository: &'a str,
    pub revision: Option<String>,
    pub file: Option<&'a str>,
}

impl<'a> Name<'a> {
    pub fn parse(name: &'a str) -> Result<Self> {
        let (head, file) = split_parts(name.trim_end_matches('/'), parts_before_file(name));
        let (repository, revision) = match head.split_once('@') {
            Some((repository, revision)) => {
                (repository, Some(percent_decode_str(revision).decode_utf8_lossy().into_owned()))
            }
            None => (head, None),
        };
        if !repository.contains('/') || file.is_some_and(|file| !file.to_lowercase().ends_with(".onnx")) {
            let forms = "hf:OWNER/REPO[@REVISION] or hf:OWNER/REPO[@REVISION]/PATH.onnx";
            let advice = if revision.is_some() { "; write a slash in a revision as %2F" } else { "" };
            return Err(Error::wrong_value(format!("hf:{name} is not of the form {forms}{advice}")));
        }
        if revision.as_deref().is_some_and(|revision| !is_plain_path(revision)) {
            return Err(Error::wrong_value(format!("hf:{name} names no branch, tag or commit after its @")));
        }
        if !is_plain_path(repository) || file.is_some_and(|file| !is_plain_path(file)) {
            return Err(Error::wrong_value(format!("hf:{name} is not a path inside a repository")));
        }
        Ok(Self { repository, revision, file })
    }
}

/// The hub's own `refs/pr/N` and `refs/convert/NAME` need no escaped slashes.
fn parts_before_file(name: &str) -> usize {
    match name.split('/').collect::<Vec<_>>()[..] {
        [_, repository, "pr" | "convert", _, ..] if repository.ends_with("@refs") => 4,
        _ => 2,
    }
}

/// The first `count` parts of `path`, and the rest.
fn split_parts(path: &str, count: usize) -> (&str, Option<&str>) {
    match path.match_indices('/').nth(count - 1) {
        Some((slash, _)) => (&path[..slash], Some(&path[slash + 1..])),
        None => (path, None),
    }
}

/// Whether `path` stays below the folder that it is joined to, on every system.
pub fn is_plain_path(path: &str) -> bool {
    path.split('/').all(|part| !matches!(part, "" | "." | "..") && !part.contains(['\\', ':']))
}

/// Whether a commit or an ETag from a server can name a file in the cache.
pub fn is_plain_word(word: &str) -> bool {
    (1..=128).contains(&word.len())
        && word.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it))
}

/// Whether `revision` is a whole commit hash, which never moves.
pub fn is_commit(revision: &str) -> bool {
    is_hex(revision, 40) || is_hex(revision, 64)
}

pub fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_has_a_repository_and_perhaps_a_revision_and_a_file() {
        for (name, revision, file) in [
            ("a/b/", None, None),
            ("a/b/c/d@2.ONNX", None, Some("c/d@2.ONNX")),
            ("a/b@v1.0", Some("v1.0"), None),
            ("a/b@v1/c/d.onnx", Some("v1"), Some("c/d.onnx")),
            ("a/b@refs/pr/7", Some("refs/pr/7"), None),
            ("a/b@refs/convert/onnx/d.onnx", Some("refs/convert/onnx"), Some("d.onnx")),
            ("a/b@fix%2Fbias/d.onnx", Some("fix/bias"), Some("d.onnx")),
        ] {
            let expected = Name { repository: "a/b", revision: revision.map(String::from), file };
            assert_eq!(Name::parse(name).unwrap(), expected);
        }
    }

    #[test]
    fn paths_stay_inside_the_cache() {
        assert!(is_plain_path("owner/repo/onnx/model v2.onnx"));
        for path in ["/a", "a/../b", "a//b", "a/", "a\\b", "C:/a"] {
            assert!(!is_plain_path(path), "{path}");
        }
    }
}
