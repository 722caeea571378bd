//! Reads a file that a person names, as an editor or a shell has saved it.

use std::borrow::Cow;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::output::Error;

pub struct TextFile(Vec<u8>);

impl TextFile {
    /// `-` is standard input. `too_large` says why a file of more than `limit` bytes is refused.
    pub fn read(path: &Path, limit: usize, too_large: &str) -> Result<Self, Error> {
        let unreadable = |error| Error::bad_payload(format!("cannot read {}: {error}", path.display()));
        let source: Box<dyn Read> = match path.to_str() {
            Some("-") => Box::new(std::io::stdin()),
            _ => Box::new(File::open(path).map_err(unreadable)?),
        };
        let mut bytes = Vec::new();
        source.take(limit as u64 + 1).read_to_end(&mut bytes).map_err(unreadable)?;
        if bytes.len() > limit { Err(Error::bad_payload(too_large)) } else { Ok(Self(bytes)) }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// Terraform saves a plan as a zip. OpenTofu can encrypt that, in JSON that begins with the keys' metadata.
    pub fn is_a_saved_plan(&self) -> bool {
        self.0.starts_with(b"PK") || self.0.starts_with(br#"{"meta":"#)
    }

    /// What `plan -out` writes for a run in HCP Terraform.
    pub fn is_a_bookmark(&self) -> bool {
        self.0.starts_with(br#"{"remote_plan_format""#)
    }

    pub fn text(&self) -> Cow<'_, str> {
        encoding_rs::UTF_8.decode(&self.0).0
    }
}
