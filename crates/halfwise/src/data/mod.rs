//! Files on either side of a model: photos and NumPy arrays in, classes and NumPy arrays out.
//!
//! ```
//! # std::env::set_current_dir("../..").unwrap();
//! use halfwise::{Model, Session, data};
//!
//! let model = Model::open("examples/digits.onnx")?;
//! let session = Session::new(&model)?;
//! for sample in data::samples(&model, &["examples/digits.npz"], &data::PhotoOptions::default())? {
//!     let outputs = session.run(&sample?.feeds())?;
//!     let rows = data::probabilities(&model, &outputs)?.expect("the model is a classifier");
//!     assert!(rows[3][3] > 0.99, "the fourth image is a 3");
//! }
//! # Ok::<(), halfwise::Error>(())
//! ```

mod classes;
mod conform;
mod labels;
mod npz;
mod photos;
mod samples;
mod seeded;

pub use classes::probabilities;
pub use labels::{labels, read_labels};
pub use npz::write_npz;
pub use photos::PhotoOptions;
pub use samples::{Sample, files, samples};
