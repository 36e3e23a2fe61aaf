//! `sconce completions` and `sconce man`, both made from the command's own definition.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::CommandFactory;

use crate::{Cli, output};

#[derive(clap::Args)]
pub struct CompletionsArgs {
    /// The shell
    shell: clap_complete::Shell,
}

#[derive(clap::Args)]
pub struct ManArgs {
    /// Write sconce.1, sconce-run.1 and so on here, such as to ~/.local/share/man/man1
    folder: Option<PathBuf>,
}

pub fn completions(args: CompletionsArgs) -> Result<()> {
    let mut script = vec![];
    clap_complete::generate(args.shell, &mut Cli::command(), "sconce", &mut script);
    output::write(String::from_utf8_lossy(&script))
}

pub fn man(args: ManArgs) -> Result<()> {
    let Some(folder) = args.folder else {
        let mut page = vec![];
        clap_mangen::Man::new(Cli::command()).render(&mut page)?;
        return output::write(String::from_utf8_lossy(&page));
    };
    fs::create_dir_all(&folder)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), &folder))
        .with_context(|| format!("cannot write to {}. Choose a folder that is writable", folder.display()))
}
