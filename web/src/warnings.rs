//! Hands the library's warnings, such as a failed self-test, and its notes, such as the kernels chosen, to
//! JavaScript.

use std::fmt;

use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};
use wasm_bindgen::JsValue;

struct Warnings(js_sys::Function);

pub fn send_to(function: js_sys::Function) {
    // It fails only if there is one already.
    let _ = tracing::subscriber::set_global_default(Warnings(function));
}

impl Subscriber for Warnings {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && *metadata.level() <= Level::INFO
    }

    fn event(&self, event: &Event<'_>) {
        let is_note = *event.metadata().level() == Level::INFO;
        event.record(&mut |_: &Field, message: &dyn fmt::Debug| {
            let message = format!("{message:?}");
            drop(self.0.call2(&JsValue::NULL, &message.into(), &is_note.into()));
        });
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}
