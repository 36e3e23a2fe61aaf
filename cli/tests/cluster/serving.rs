//! A server whose workers come and go.

use serde_json::json;

use super::client::{Client, wait_until};
use super::*;

struct Serving {
    client: Client,
    _server: Listener,
    _model: TempDir,
}

impl Serving {
    fn start(options: &str) -> Self {
        Self::of(&mut sconce(&format!("serve --port 0 -t 1 {options}")))
    }

    fn of(command: &mut Command) -> Self {
        let model = TempDir::new().unwrap();
        tiny::files()
            .into_iter()
            .for_each(|(name, bytes)| fs::write(model.path().join(name), bytes).unwrap());
        let server = Listener::start(command.arg("-m").arg(model.path()));
        let this =
            Self { client: Client { address: server.address.clone() }, _server: server, _model: model };
        this.wait_until_ready();
        this
    }

    fn wait_until_ready(&self) {
        wait_until(|| self.client.get("/health").status == 200);
    }

    fn complete(&self, prompt: &str) -> client::Answer {
        self.client.post(
            "/completion",
            &json!({ "prompt": prompt, "temperature": 0, "n_predict": 8, "return_tokens": true }),
        )
    }

    fn tokens(&self) -> Value {
        self.complete("Hello").json()["tokens"].clone()
    }
}

#[test]
fn a_prefix_comes_back_from_the_host_and_the_cache_does_not_grow() {
    let cache = Cache::new();
    let workers = [(); 2].map(|()| cache.worker("--device cpu"));
    let serving = Serving::start(&format!("{} -ts 1,1 -c 128 -np 1 --cache-ram 16", rpc(&workers)));
    let files = cache.files();
    let [first, _, third] =
        ["A", "B", "A"].map(|letter| serving.complete(&format!("{letter}-z+").repeat(28)).json());
    assert!(third["timings"]["cache_n"].as_u64() >= Some(96), "{third}");
    assert_eq!(third["tokens"], first["tokens"]);
    (0..100).for_each(|number| _ = serving.complete(&format!("Prompt {number}")).json());
    assert_eq!(cache.files(), files);
}

/// The first worker has room for its share, and not for the whole.
#[cfg(unix)]
#[test]
fn a_killed_worker_is_named_and_the_server_resumes_when_it_returns() {
    let cache = Cache::new();
    let first = cache.worker("--device cpu --memory 130K");
    let second = cache.worker("--device cpu");
    let serving = Serving::start(&format!("{} -ts 1,1 -c 256 -np 1 -ub 8", rpc([&first, &second])));
    let tokens = serving.tokens();
    let address = second.address.clone();
    second.signal("STOP");
    let failed = std::thread::scope(|scope| {
        let request = scope.spawn(|| serving.complete("In flight"));
        wait_until(|| serving.client.get("/metrics").body.contains("sequences_accepted_total 2"));
        drop(second);
        request.join().unwrap()
    });
    assert!(failed.status == 500 && failed.body.contains(&format!("worker {address}")), "{}", failed.body);
    wait_until(|| serving.client.get("/health").body.contains("waiting for its workers"));

    let _again = Listener::start(
        &mut cache.worker_command(&format!("--device cpu --port {}", address.rsplit(':').next().unwrap())),
    );
    serving.wait_until_ready();
    assert_eq!(serving.tokens(), tokens);
}

#[cfg(unix)]
#[test]
fn a_paused_worker_is_named_and_the_rest_take_over() {
    let cache = Cache::new();
    let workers = [(); 2].map(|()| cache.worker("--device cpu"));
    let serving = Serving::start(&format!("{} -ts 1,1", rpc(&workers)));
    let tokens = serving.tokens();
    workers[0].signal("STOP");
    let failed = serving.complete("In flight");
    assert!(
        failed.status == 500 && failed.body.contains(&format!("worker {}", workers[0].address)),
        "{}",
        failed.body
    );
    serving.wait_until_ready();
    assert_eq!(serving.tokens(), tokens);
}

#[test]
fn an_idle_server_notices_a_lost_worker() {
    let cache = Cache::new();
    let first = cache.worker("--device cpu");
    let second = cache.worker("--device cpu");
    let serving = Serving::start(&format!("{} -ts 1,1", rpc([&first, &second])));
    let tokens = serving.tokens();
    drop(first);
    wait_until(|| serving.client.get("/metrics").body.contains("reloads_total 1"));
    serving.wait_until_ready();
    assert_eq!(serving.tokens(), tokens);
}

/// A driver that is listed twice gives two adapters.
#[cfg(unix)]
#[test]
fn llama_cpps_command_lines_work_with_four_workers_and_two_gpus() {
    let Ok(driver) = std::env::var("VK_DRIVER_FILES") else {
        return skip::skip("VK_DRIVER_FILES names no driver");
    };
    let cache = Cache::new();
    let copy = TempDir::new().unwrap();
    let second = copy.path().join("second.json");
    fs::copy(&driver, &second).unwrap();
    let workers = ["Vulkan0", "CPU", "CPU", "CPU"].map(|device| {
        Listener::start(&mut cache.worker_command(&format!("-H 127.0.0.1 -d {device} -p 0 -c")))
    });
    let call = format!(
        "serve --port 0 -mg 0 -t 8 -tb 8 -np 1 -ngl 99 -fa 0 -c 170000 -n -1 {} -ts 51,7,3,3,23,13 \
         -sps 0.1 -to 1200 -b 128 -ub 32 --cache-ram 40960",
        rpc(&workers)
    );
    let drivers = format!("{driver}:{}", second.display());
    let serving = Serving::of(sconce(&call).env("VK_DRIVER_FILES", &drivers));
    assert_eq!(serving.tokens(), Serving::start("--device cpu").tokens());

    let call = format!("run -m gemma3/folder --tokens 1 -n 1 {} -ts 1,1,1,1,1,1", rpc(&workers));
    let printed = json(sconce(&call).env("VK_DRIVER_FILES", &drivers));
    let devices: Vec<_> = printed["device"].as_str().unwrap().split(" + ").collect();
    assert!(devices.len() == 6 && devices[3].contains(&workers[3].address), "{devices:?}");
    assert!(
        devices[4..].iter().all(|device| device.starts_with("gpu") && !device.contains("127.0.0.1")),
        "{devices:?}"
    );
}
