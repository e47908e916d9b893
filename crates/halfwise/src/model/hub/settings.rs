//! The environment variables of `huggingface_hub`, in its order of precedence.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

/// A mirror may fetch a whole file before it sends the first byte.
const SILENCE_SECONDS: u32 = 300;

/// It has no `Debug`, so that no message can show it.
pub struct Token {
    pub secret: String,
    /// Whether it comes from the file that logging in writes.
    pub is_stored: bool,
}

pub fn token() -> Option<Token> {
    if is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
        return None;
    }
    if let Some(secret) = text("HF_TOKEN").or_else(|| text("HUGGING_FACE_HUB_TOKEN")) {
        return Some(Token { secret, is_stored: false });
    }
    let file = path("HF_TOKEN_PATH").or_else(|| Some(home()?.join("token")))?;
    // In a shared folder the file may be another user's, and public models do not need it.
    let secret = fs::read_to_string(file).ok()?.trim().to_owned();
    (!secret.is_empty()).then_some(Token { secret, is_stored: true })
}

pub fn endpoint() -> String {
    text("HF_ENDPOINT").as_deref().unwrap_or("https://huggingface.co").trim_end_matches('/').to_owned()
}

/// The variable that forbids the network, if one does.
pub fn offline_switch() -> Option<&'static str> {
    let switch = ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"].into_iter().find(|name| text(name).is_some());
    switch.filter(|name| is_on(name))
}

pub fn silence_timeout() -> Duration {
    let seconds = text("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|it| it.parse().ok()).filter(|&it: &u32| it > 0);
    Duration::from_secs(seconds.unwrap_or(SILENCE_SECONDS).into())
}

pub fn shared_cache() -> Option<PathBuf> {
    path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE")).or_else(|| Some(home()?.join("hub")))
}

/// Where files of no known commit are. halfwise 0.1 kept every download there, so the rule must stay as
/// it is: without `XDG_CACHE_HOME`, and with nothing expanded.
pub fn unversioned_cache() -> Option<PathBuf> {
    Some(literal_path("HF_HOME").or_else(default_home)?.join("halfwise"))
}

fn home() -> Option<PathBuf> {
    path("HF_HOME").or_else(|| Some(path("XDG_CACHE_HOME")?.join("huggingface"))).or_else(default_home)
}

fn default_home() -> Option<PathBuf> {
    Some(env::home_dir()?.join(".cache/huggingface"))
}

/// No shell has expanded the `~` or `$NAME` in a value from a service file or a Dockerfile.
fn path(name: &str) -> Option<PathBuf> {
    let literal = literal_path(name)?;
    let Some(text) = literal.to_str() else { return Some(literal) };
    let user_folder = || env::home_dir()?.into_os_string().into_string().ok();
    let expanded = shellexpand::full_with_context_no_errors(text, user_folder, |name| env::var(name).ok());
    Some(expanded.into_owned().into())
}

fn literal_path(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn text(name: &str) -> Option<String> {
    env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

fn is_on(name: &str) -> bool {
    text(name).is_some_and(|value| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase()))
}
