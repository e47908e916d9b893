//! Choosing the commit that a model comes from, and fetching what the cache lacks of it.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::cache::{HubCache, write_whole};
use super::client::{Client, Metadata, bad_answer};
use super::file_set::{FileSet, RemoteFile};
use super::name::is_commit;
use super::retry::{Setback, persist};
use super::transfer::{Transfer, sha256};
use super::{Download, settings, url};
use crate::{Error, ErrorKind, Result};

const DEFAULT_BRANCH: &str = "main";
/// How long to wait for news of a branch, when the cache can do without.
const BRIEF_PATIENCE: Duration = Duration::from_secs(10);

pub(crate) struct Repository<'a> {
    /// `OWNER/REPO`
    name: &'a str,
    revision: Option<&'a str>,
    cache: HubCache,
    /// Holds files of the default branch whose commit is unknown: from a mirror that names none, or from
    /// halfwise 0.1.
    unversioned: Option<PathBuf>,
}

impl<'a> Repository<'a> {
    pub fn new(name: &'a str, revision: Option<&'a str>) -> Result<Self> {
        let cache = HubCache::new(&settings::shared_cache().ok_or_else(no_home)?, name);
        let unversioned = settings::unversioned_cache().map(|folder| folder.join(name));
        Ok(Self { name, revision, cache, unversioned })
    }

    /// A folder that holds all of `contents` already.
    pub fn cached(&self, contents: FileSet) -> Option<PathBuf> {
        if let Some(commit) = self.commit() {
            return Some(self.cache.snapshot(commit)).filter(|folder| contents.are_in(folder));
        }
        let unversioned =
            self.unversioned.clone().filter(|it| self.revision.is_none() && contents.are_in(it));
        unversioned.or_else(|| {
            let last_opened = self.cache.last_opened(self.revision(), &contents.first().file);
            let mut commits =
                [self.cache.reference(self.revision()).read(), last_opened.read()].into_iter().flatten();
            let commit = commits.find(|commit| contents.are_in(&self.cache.snapshot(commit)))?;
            last_opened.write(&commit);
            Some(self.cache.snapshot(&commit))
        })
    }

    /// A folder that holds all of `contents`, which are downloaded if need be.
    pub fn fetch(&self, contents: FileSet, progress: &mut dyn FnMut(Download)) -> Result<PathBuf> {
        let cached = self.cached(contents);
        let names_branch_or_tag = self.revision.is_some() && self.commit().is_none();
        if let Some(folder) = cached.clone().filter(|_| !names_branch_or_tag) {
            return Ok(folder);
        }
        let client = Client::new(settings::silence_timeout());
        if let Some(commit) = self.commit() {
            return self.fetch_commit(&client, commit, None, contents, progress);
        }
        let file = contents.first().file;
        let path = url::file_path(self.name, self.revision(), &file);
        let failed = |error| self.blame(&file, error);
        let metadata = match cached {
            None => persist(|| client.metadata(&path)).map_err(failed)?,
            Some(folder) => match news(&path).map_err(failed)? {
                Some(metadata) => metadata,
                None => return Ok(folder),
            },
        };
        match metadata.commit.clone() {
            Some(commit) => self.fetch_commit(&client, &commit, Some(metadata), contents, progress),
            None => self.fetch_unversioned(&client, contents, progress),
        }
    }

    /// `known` describes the first file, if the hub has been asked about that.
    fn fetch_commit(
        &self,
        client: &Client,
        commit: &str,
        mut known: Option<Metadata>,
        contents: FileSet,
        progress: &mut dyn FnMut(Download),
    ) -> Result<PathBuf> {
        let (folder, first) = (self.cache.snapshot(commit), contents.first().file);
        self.fill(&folder, contents, |part| {
            let path = url::file_path(self.name, commit, &part.file);
            let metadata = match known.take_if(|_| part.file == first) {
                Some(metadata) => metadata,
                None => persist(|| client.metadata(&path))?,
            };
            if metadata.commit.as_ref().is_some_and(|served| served != commit) {
                return Err(bad_answer(format!("the server offers it from another commit than {commit}")));
            }
            let blob_name = metadata.etag.clone().unwrap_or_else(|| sha256(path.as_bytes()));
            let transfer = Transfer { client, part, path, metadata: &metadata, can_resume: true };
            self.cache.add(commit, &part.file, &blob_name, |file| transfer.complete(file, progress))
        })?;
        // Only now, so that a download that fails leaves the earlier commit in use.
        if self.commit().is_none() {
            self.cache.reference(self.revision()).write(commit);
            self.cache.last_opened(self.revision(), &first).write(commit);
        }
        Ok(folder)
    }

    fn fetch_unversioned(
        &self,
        client: &Client,
        contents: FileSet,
        progress: &mut dyn FnMut(Download),
    ) -> Result<PathBuf> {
        if let Some(revision) = self.revision {
            let server = url::server(&settings::endpoint());
            let error = bad_answer(format!("{server} does not say which commit {revision} is"));
            return Err(self.blame(&contents.first().file, error));
        }
        let folder = self.unversioned.clone().ok_or_else(no_home)?;
        self.fill(&folder, contents, |part| {
            let path = url::file_path(self.name, DEFAULT_BRANCH, &part.file);
            let transfer = Transfer { client, part, path, metadata: &Metadata::default(), can_resume: false };
            write_whole(&folder.join(&part.file), |file| transfer.complete(file, progress))
        })?;
        Ok(folder)
    }

    /// Calls `add` for each file that `folder` lacks.
    fn fill(
        &self,
        folder: &Path,
        contents: FileSet,
        mut add: impl FnMut(&RemoteFile) -> Result<()>,
    ) -> Result<()> {
        let mut ensure = |part: RemoteFile| {
            if folder.join(&part.file).is_file() {
                return Ok(());
            }
            add(&part).map_err(|error| self.blame(&part.file, error))
        };
        ensure(contents.first())?;
        contents.rest(folder)?.into_iter().try_for_each(ensure)
    }

    fn revision(&self) -> &str {
        self.revision.unwrap_or(DEFAULT_BRANCH)
    }

    /// The revision, if it needs no resolving.
    fn commit(&self) -> Option<&str> {
        self.revision.filter(|revision| is_commit(revision))
    }

    fn blame(&self, file: &str, error: Error) -> Error {
        let revision = self.revision.map(|revision| format!("@{revision}")).unwrap_or_default();
        error.context(format!("cannot download hf:{}{revision}/{file}", self.name))
    }
}

/// What the hub says of a file that is cached, if it answers at once. Only its word that the file is gone
/// is an error.
fn news(path: &str) -> Result<Option<Metadata>> {
    if settings::offline_switch().is_some() {
        return Ok(None);
    }
    let client = Client::new(BRIEF_PATIENCE.min(settings::silence_timeout()));
    match client.metadata(path).map_err(Setback::into_error) {
        Err(error) if error.kind() == ErrorKind::Io(io::ErrorKind::NotFound) => Err(error),
        answer => Ok(answer.ok().filter(|metadata| metadata.commit.is_some())),
    }
}

fn no_home() -> Error {
    Error::wrong_value("there is no home folder for downloads: set HF_HOME")
}
