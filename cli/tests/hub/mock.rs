//! A hub on loopback that behaves as the real one: pages of listings, and a redirect to a second
//! server for files in LFS.

use std::collections::{BTreeMap, VecDeque};
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};

use ring::digest::{Algorithm, SHA1_FOR_LEGACY_USE_ONLY as SHA1, SHA256, digest};
use serde_json::{Value, json};

const PAGE_LENGTH: usize = 3;

/// Spoils the reply to a request for a file in LFS.
pub type Fault = fn(&mut Reply);

pub struct Reply {
    pub status: u16,
    pub headers: String,
    pub body: Vec<u8>,
    /// How much of the body is sent before the connection closes.
    pub cut_at: usize,
}

#[derive(Default)]
pub struct State {
    /// Those of the repository `org/model`.
    pub files: BTreeMap<String, Vec<u8>>,
    /// Needed for files, if set.
    pub token: Option<&'static str>,
    /// One for each of the next requests.
    pub faults: VecDeque<Fault>,
    pub ignores_ranges: bool,
    /// The head of each request.
    pub requests: Vec<String>,
}

pub struct MockHub {
    pub url: String,
    state: Arc<Mutex<State>>,
}

/// What a file holds unless a test says otherwise.
pub fn content(path: &str) -> Vec<u8> {
    (0..500).flat_map(|line| format!("{path} {line}\n").into_bytes()).collect()
}

impl MockHub {
    pub fn start(paths: &[&str]) -> Self {
        let files = paths.iter().map(|&path| (path.to_owned(), content(path))).collect();
        let state = Arc::new(Mutex::new(State { files, ..State::default() }));
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [url, cdn] = listeners.each_ref().map(|it| format!("http://{}", it.local_addr().unwrap()));
        for listener in listeners {
            let state = state.clone();
            let cdn = cdn.clone();
            std::thread::spawn(move || listener.incoming().flatten().for_each(|it| serve(it, &state, &cdn)));
        }
        Self { url, state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// The requests so far that contain `text`.
    pub fn requests(&self, text: &str) -> Vec<String> {
        self.state().requests.iter().filter(|head| head.contains(text)).cloned().collect()
    }
}

fn serve(mut stream: TcpStream, state: &Mutex<State>, cdn: &str) {
    let lines = BufReader::new(&stream).lines().map_while(Result::ok);
    let head = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
    let Reply { status, headers, body, cut_at } = state.lock().unwrap().answer(&head, cdn);
    let head = format!(
        "HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: {}\r\n{headers}\r\n",
        body.len()
    );
    // The client may have hung up, which some tests intend.
    let _ = stream.write_all(&[head.as_bytes(), &body[..cut_at.min(body.len())]].concat());
}

impl State {
    fn answer(&mut self, head: &str, cdn: &str) -> Reply {
        self.requests.push(head.into());
        let target = head.split(' ').nth(1).unwrap_or_default();
        let header = |start: &str| head.lines().find_map(|line| line.strip_prefix(start));
        let entries: Vec<_> = self.files.iter().map(|(path, bytes)| entry(path, bytes)).collect();
        let revision = hash(&SHA1, json!(entries).to_string().as_bytes());
        let tree = format!("/api/models/org/model/tree/{revision}?recursive=true");
        let range = header("range: bytes=").and_then(|range| range.split_once('-'));

        if target == "/api/models/org/model/revision/main" {
            reply(200, "", json!({ "sha": revision }).to_string())
        } else if let Some(cursor) = target.strip_prefix(&tree) {
            let first = cursor.strip_prefix("&cursor=").map_or(0, |first| first.parse().unwrap());
            let end = entries.len().min(first + PAGE_LENGTH);
            let link =
                format!("link: <http://{}{tree}&cursor={end}>; rel=\"next\"\r\n", header("host: ").unwrap());
            reply(200, if end < entries.len() { &link } else { "" }, json!(entries[first..end]).to_string())
        } else if self.token.is_some()
            && header("authorization: Bearer ") != self.token
            && !target.starts_with("/cdn/")
        {
            reply(401, "", "")
        } else if let Some(path) = target.strip_prefix(&format!("/org/model/resolve/{revision}/")) {
            let place = if is_in_lfs(path) { format!("{cdn}/cdn") } else { "/small".into() };
            reply(302, &format!("location: {place}/{path}\r\n"), "")
        } else if let Some(path) = target.strip_prefix("/small/") {
            self.file(path, range)
        } else if let Some(path) = target.strip_prefix("/cdn/") {
            let mut reply = self.file(path, range);
            self.faults.pop_front().inspect(|fault| fault(&mut reply));
            reply
        } else {
            reply(404, "", "")
        }
    }

    fn file(&self, path: &str, range: Option<(&str, &str)>) -> Reply {
        let bytes = &self.files[&path.replace("%20", " ").replace("%23", "#")];
        let Some((first, last)) = range.filter(|_| !self.ignores_ranges) else {
            return reply(200, "", &bytes[..]);
        };
        let first = first.parse().unwrap();
        let last = last.parse().unwrap_or(bytes.len() - 1);
        reply(206, &format!("content-range: bytes {first}-{last}/{}\r\n", bytes.len()), &bytes[first..=last])
    }
}

pub fn reply(status: u16, headers: &str, body: impl Into<Vec<u8>>) -> Reply {
    Reply { status, headers: headers.into(), body: body.into(), cut_at: usize::MAX }
}

fn is_in_lfs(path: &str) -> bool {
    path.ends_with(".gguf") || path.ends_with(".safetensors")
}

fn entry(path: &str, bytes: &[u8]) -> Value {
    let oid = hash(&SHA1, &[format!("blob {}\0", bytes.len()).as_bytes(), bytes].concat());
    let lfs = is_in_lfs(path).then(|| json!({ "oid": hash(&SHA256, bytes), "size": bytes.len() }));
    json!({ "type": "file", "path": path, "size": bytes.len(), "oid": oid, "lfs": lfs })
}

fn hash(algorithm: &'static Algorithm, bytes: &[u8]) -> String {
    digest(algorithm, bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}
