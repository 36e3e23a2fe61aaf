//! Images that requests name by their addresses. Each kind of address needs its flag.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use sconce_server::ServerOptions;

use crate::hub;
use crate::image_file::read_at_most;

const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone, clap::Args)]
pub struct MediaArgs {
    /// Let requests name the images in this folder, as file://NAME
    #[arg(long, value_name = "FOLDER", value_parser = folder)]
    media_path: Option<PathBuf>,
    /// Let requests name images by http and https addresses, which may be any that this machine reaches
    #[arg(long)]
    allow_image_urls: bool,
}

fn folder(text: &str) -> Result<PathBuf, &'static str> {
    Path::new(text).canonicalize().ok().filter(|path| path.is_dir()).ok_or("that is no folder")
}

impl MediaArgs {
    pub fn apply(&self, options: &mut ServerOptions) {
        let own = self.clone();
        let fetch =
            move |address: &str, limit| own.fetch(address, limit).map_err(|error| format!("{error:#}"));
        options.image_source = Some(Arc::new(fetch));
    }

    fn fetch(&self, address: &str, limit: u64) -> Result<Vec<u8>> {
        const INSTEAD: &str = "Send the image as a data: URL, or start the server with";
        match address.split_once("://") {
            Some(("file", name)) => {
                let folder = self.media_path.as_ref();
                let folder =
                    folder.with_context(|| format!("this server opens no paths. {INSTEAD} --media-path"))?;
                // One message for all, so that it tells nothing of what lies elsewhere.
                let path =
                    folder.join(name).canonicalize().ok().filter(|it| it.starts_with(folder) && it.is_file());
                read_at_most(
                    File::open(path.context("--media-path has no such file. Check its name")?)?,
                    limit,
                )
            }
            Some(("http" | "https", _)) => {
                ensure!(self.allow_image_urls, "this server fetches no URLs. {INSTEAD} --allow-image-urls");
                let config =
                    ureq::Agent::config_builder().tls_config(hub::tls()).timeout_global(Some(PATIENCE));
                let response =
                    config.build().new_agent().get(address).call().context("it cannot be fetched")?;
                read_at_most(response.into_body().into_reader(), limit)
            }
            _ => bail!("its address is of an unknown kind. Send the image as a data: URL"),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::{Read, Write};
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn each_kind_of_address_needs_its_flag_and_paths_stay_in_their_folder() {
        let scratch = tempfile::tempdir().unwrap();
        let shared = scratch.path().join("shared");
        fs::create_dir(&shared).unwrap();
        fs::write(shared.join("a.png"), "inside").unwrap();
        fs::write(scratch.path().join("b.png"), "outside").unwrap();
        let host = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/a.png", host.local_addr().unwrap());

        let closed = MediaArgs { media_path: None, allow_image_urls: false };
        assert!(closed.fetch("file://a.png", 9).unwrap_err().to_string().contains("--media-path"));
        assert!(closed.fetch(&url, 9).unwrap_err().to_string().contains("--allow-image-urls"));

        let open = MediaArgs { media_path: shared.canonicalize().ok(), allow_image_urls: true };
        assert_eq!(open.fetch("file://a.png", 9).unwrap(), b"inside");
        assert!(open.fetch("file://a.png", 5).is_err());
        for name in ["../b.png".into(), scratch.path().join("b.png")] {
            assert!(open.fetch(&format!("file://{}", name.display()), 9).is_err());
        }
        std::thread::spawn(move || {
            let (mut client, _) = host.accept().unwrap();
            assert!(client.read(&mut [0; 1024]).unwrap() > 0);
            client.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 3\r\n\r\nfar").unwrap();
        });
        assert_eq!(open.fetch(&url, 9).unwrap(), b"far");
    }
}
