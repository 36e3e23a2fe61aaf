//! The system message of `run` and `chat`.

use std::path::PathBuf;

use anyhow::Result;

use crate::text_file;

#[derive(clap::Args)]
#[group(id = "system_message", multiple = false)]
pub struct SystemArgs {
    /// A system message (-sys)
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    system: Option<String>,
    /// The same, from a file (-sysf)
    #[arg(long, value_name = "FILE")]
    system_file: Option<PathBuf>,
}

impl SystemArgs {
    pub fn read(&self) -> Result<Option<String>> {
        let Some(path) = &self.system_file else { return Ok(self.system.clone()) };
        let text = text_file::read(path)?;
        Ok(Some(text.strip_suffix('\n').unwrap_or(&text).into()))
    }
}
