//! A [`Report`](crate::Report) for people: as text and as a web page.

mod chart;
mod page;
mod phrases;
mod save;
mod screen;
mod text;
