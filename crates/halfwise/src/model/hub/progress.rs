//! What a caller is told of a download.

/// How far the download of one file has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Download<'a> {
    /// The file's path in its repository.
    pub file: &'a str,
    /// Bytes so far, with those of an earlier download that this one resumes. The first report for each
    /// file has 0.
    pub received: u64,
    /// The file's size, if the server gave it.
    pub total: Option<u64>,
}
