//! A context that shrank to fit the GPU.

use super::*;

#[path = "../../../tests/common/skip.rs"]
mod skip;

#[test]
fn clients_see_the_fitted_context() {
    let mut shorter = ServerOptions::new(&MODEL).engine;
    shorter.device = DeviceChoice::Gpu(0);
    shorter.context = Some(96);
    // Fitting gives up the memory for overlapping steps before any of the context.
    shorter.overlap = false;
    let fit = match pollster::block_on(MODEL.fit(&shorter)) {
        Err(error) if error.to_string().contains(skip::NO_ADAPTER) => return skip::skip(skip::NO_ADAPTER),
        fit => fit.unwrap(),
    };
    let served = Served::with(|options| {
        options.engine.device = shorter.device;
        options.engine.least_context = 64;
        options.engine.gpu_memory = Some(fit.devices[0].1.total());
    });
    assert_eq!(served.get("/props").json()["default_generation_settings"]["n_ctx"], 96);
    let body = json!({ "messages": [{ "role": "user", "content": "x".repeat(184) }], "stream": true });
    served.post(CHAT, &body).refusal(400, &["200", "96"]);
}
