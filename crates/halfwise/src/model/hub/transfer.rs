//! Receiving one file, over as many connections as that takes, and checking it.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};

use halfwise_graph::map_open;
use halfwise_kernels::halt;
use ring::digest;
use ureq::Body;
use ureq::http::{Response, StatusCode};

use super::Download;
use super::client::{self, Client, Metadata, bad_answer};
use super::file_set::RemoteFile;
use super::retry::{Backoff, Setback, pause};
use crate::{Error, ErrorKind, Result};

const CHUNK_LEN: usize = 1 << 18;

pub struct Transfer<'a> {
    pub client: &'a Client,
    pub part: &'a RemoteFile,
    /// The file's path on the server.
    pub path: String,
    pub metadata: &'a Metadata,
    /// Whether `path` names a commit. If not, the file may change between two requests.
    pub can_resume: bool,
}

impl Transfer<'_> {
    /// Completes `file`, which may hold the start from an earlier run. What fails its check is erased.
    pub fn complete(&self, file: &mut File, progress: &mut dyn FnMut(Download)) -> Result<()> {
        let mut meter = Meter { progress, file: &self.part.file, furthest: None };
        let mut is_inherited = file.metadata().map_err(unwritable)?.len() > 0;
        loop {
            self.receive(file, &mut meter)?;
            let Err(cause) = self.check(file) else { return Ok(()) };
            erase(file)?;
            // The fault may lie in what the earlier run left.
            if !std::mem::take(&mut is_inherited) {
                return Err(bad_answer(format!("the server sent a broken file: {cause}")));
            }
        }
    }

    fn receive(&self, file: &mut File, meter: &mut Meter) -> Result<()> {
        let (mut backoff, mut longest) = (Backoff::default(), 0);
        while let Err(failure) = self.attempt(file, meter) {
            // A large file may be cut any number of times, so long as it grows.
            let len = file.metadata().map_err(unwritable)?.len();
            if len > longest {
                (backoff, longest) = (Backoff::default(), len);
            }
            pause(backoff.after(failure)?);
        }
        Ok(())
    }

    fn attempt(&self, file: &mut File, meter: &mut Meter) -> Result<(), Setback> {
        let held = file.seek(SeekFrom::End(0)).map_err(unwritable)?;
        if self.metadata.size == Some(held) {
            return Ok(());
        }
        let wanted = if self.can_resume { held } else { 0 };
        let response = self.client.get(&self.path, wanted)?;
        let Some((start, total)) = extent(&response).filter(|&(start, _)| start == 0 || start == wanted)
        else {
            erase(file)?;
            return Err(Setback::Passing(bad_answer("the server did not send the rest of the file")));
        };
        if let Some((total, size)) = total.zip(self.metadata.size).filter(|(total, size)| total != size) {
            let cause = format!("the server sent a broken file: it has {total} bytes in place of {size}");
            return Err(bad_answer(cause).into());
        }
        if start == 0 {
            erase(file)?;
        }
        append(response.into_body(), file, start, total.or(self.metadata.size), meter)
    }

    fn check(&self, file: &File) -> Result<(), String> {
        let bytes = map_open(file).map_err(|error| error.to_string())?;
        (self.part.check)(bytes.clone())?;
        match self.metadata.sha256() {
            Some(expected) if sha256(&bytes) != expected => Err("its SHA-256 is not the hub's".into()),
            _ => Ok(()),
        }
    }
}

/// Where in the file the answer starts, and the file's size.
fn extent(response: &Response<Body>) -> Option<(u64, Option<u64>)> {
    if response.status() == StatusCode::OK {
        return Some((0, response.body().content_length()));
    }
    let (range, total) = client::text(response, "content-range")?.strip_prefix("bytes ")?.split_once('/')?;
    Some((range.split_once('-')?.0.parse().ok()?, total.parse().ok()))
}

fn append(
    body: Body,
    file: &mut File,
    start: u64,
    total: Option<u64>,
    meter: &mut Meter,
) -> Result<(), Setback> {
    let (mut reader, mut buffer, mut received) = (body.into_reader(), vec![0; CHUNK_LEN], start);
    let cause = loop {
        halt::checkpoint();
        meter.report(received, total);
        let len = match reader.read(&mut buffer) {
            Ok(0) if total.is_none_or(|total| received == total) => return Ok(()),
            Ok(0) => break io::ErrorKind::UnexpectedEof.into(),
            Ok(len) => len,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Err(error) => break error,
        };
        received += len as u64;
        if let Some(total) = total.filter(|&total| received > total) {
            erase(file)?;
            return Err(bad_answer(format!("the server sent more than the file's {total} bytes")).into());
        }
        file.write_all(&buffer[..len]).map_err(unwritable)?;
    };
    let message = format!("the connection broke after {received} bytes: {cause}");
    Err(Setback::Passing(Error::new(ErrorKind::Io(cause.kind()), message)))
}

/// Reports one file as one download, which starts at 0 and only grows.
struct Meter<'a> {
    progress: &'a mut dyn FnMut(Download),
    file: &'a str,
    furthest: Option<u64>,
}

impl Meter<'_> {
    fn report(&mut self, received: u64, total: Option<u64>) {
        for received in [0, received] {
            if self.furthest < Some(received) {
                self.furthest = Some(received);
                (self.progress)(Download { file: self.file, received, total });
            }
        }
    }
}

pub fn sha256(bytes: &[u8]) -> String {
    let mut hash = digest::Context::new(&digest::SHA256);
    for chunk in bytes.chunks(CHUNK_LEN) {
        halt::checkpoint();
        hash.update(chunk);
    }
    hash.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

fn erase(file: &mut File) -> Result<()> {
    file.set_len(0).and_then(|()| file.rewind()).map_err(unwritable)
}

fn unwritable(error: io::Error) -> Error {
    Error::new(ErrorKind::Io(error.kind()), format!("cannot write to the cache: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn progress_starts_at_zero_and_grows_through_a_resume_and_a_restart() {
        let mut reports = Vec::new();
        let mut meter = Meter { progress: &mut |it| reports.push(it.received), file: "a", furthest: None };
        for received in [40, 50, 50, 0, 30, 60] {
            meter.report(received, Some(60));
        }
        assert_eq!(reports, [0, 40, 50, 60]);
    }
}
