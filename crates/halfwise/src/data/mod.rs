//! Files on either side of a model: photos and NumPy arrays in, classes and NumPy arrays out.
//!
//! ```no_run
//! use halfwise::{Model, Session, data};
//!
//! let model = Model::open("hf:timm/resnet50.a1_in1k")?;
//! let session = Session::new(&model)?;
//! for sample in data::samples(&model, &["cat.jpg"], &data::PhotoOptions::default())? {
//!     let outputs = session.run(&sample?.feeds())?;
//!     if let Some(rows) = data::probabilities(&model, &outputs)? {
//!         println!("a tabby cat: {}", rows[0][281]);
//!     }
//! }
//! # Ok::<(), halfwise::Error>(())
//! ```

mod classes;
mod conform;
mod labels;
mod npy;
mod photo;
mod recipe;
mod samples;
mod seeded;

pub use classes::probabilities;
pub(crate) use labels::IMAGENET_CLASSES;
pub use labels::{labels, read_labels};
pub use npy::write_npz;
pub use recipe::PhotoOptions;
pub(crate) use recipe::{Crop, Interpolation, Recipe};
pub use samples::{Sample, samples};
