//! The command, as a user runs it. Nothing here uses a network beyond servers of its own on 127.0.0.1.

mod arrays;
mod failures;
mod hub;
mod photos;
mod support;
mod timm;
