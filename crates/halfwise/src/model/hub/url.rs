//! Making and following URLs. The `url` crate would bring Unicode tables that take long to build.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const ESCAPED_IN_PART: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const ESCAPED_IN_PATH: &AsciiSet = &ESCAPED_IN_PART.remove(b'/');

/// The path of a file on the hub.
pub fn file_path(repository: &str, revision: &str, file: &str) -> String {
    let [repository, file] = [repository, file].map(|path| utf8_percent_encode(path, ESCAPED_IN_PATH));
    format!("/{repository}/resolve/{}/{file}", escaped(revision))
}

/// `text` as one part of a path.
pub fn escaped(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED_IN_PART).to_string()
}

/// Everything before the path.
pub fn origin(url: &str) -> &str {
    let host = url.find("://").map_or(0, |scheme| scheme + "://".len());
    &url[..url[host..].find(['/', '?', '#']).map_or(url.len(), |len| host + len)]
}

/// The scheme, host and port, for a message. The rest may hold a password or a signature.
pub fn server(url: &str) -> String {
    let origin = origin(url);
    match (origin.split_once("://"), origin.rsplit_once('@')) {
        (Some((scheme, _)), Some((_, host))) => format!("{scheme}://{host}"),
        (None, Some((_, host))) => host.to_owned(),
        (_, None) => origin.to_owned(),
    }
}

/// Where a redirect from `url` leads.
pub fn joined(url: &str, location: &str) -> String {
    let base = if location.starts_with("http://") || location.starts_with("https://") {
        ""
    } else if location.starts_with("//") {
        url.split_inclusive(':').next().unwrap_or_default()
    } else if location.starts_with('/') {
        origin(url)
    } else {
        let path = url.split('?').next().unwrap_or_default();
        let folder = path.rsplit_once('/').map_or(path, |(folder, _)| folder);
        return format!("{}/{location}", folder.max(origin(url)));
    };
    format!("{base}{location}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn redirects_resolve_against_the_url_that_sent_them() {
        let url = "https://hub.test:8/a/b?next=/c";
        assert_eq!(joined(url, "http://other.test/x"), "http://other.test/x");
        assert_eq!(joined(url, "//other.test/x"), "https://other.test/x");
        assert_eq!(joined(url, "/x?y"), "https://hub.test:8/x?y");
        assert_eq!(joined(url, "x"), "https://hub.test:8/a/x");
        assert_eq!(joined("https://hub.test", "x"), "https://hub.test/x");
    }

    #[test]
    fn messages_show_no_secret() {
        assert_eq!(server("https://me:secret@hub.test:8/a@b?signature=c"), "https://hub.test:8");
    }
}
