//! The schemas of requests, made from the structs that read them.

use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use crate::Target;
use crate::adapters::{AdapterFields, Scaled};
use crate::chat::{ChatOptions, Conversation};
use crate::completions::CompletionOptions;
use crate::constraints::Constraints;
use crate::embeddings::{EmbeddingFields, LlamaEmbeddingFields, TextOptions};
use crate::fields::Object;
use crate::infill::InfillFields;
use crate::llama::{LlamaOptions, TokenizeOptions};
use crate::messages::MessagesFields;
use crate::ollama::{OllamaChat, OllamaGenerate, OllamaSettings};
use crate::rerank::RerankFields;
use crate::responses::{ResponseInput, ResponseOptions};
use crate::sampling::SamplingFields;
use crate::settings::{Choices, Settings};
use crate::streaming::{PlainStreaming, Streaming};

/// OpenAPI's `components.schemas`, in which each request has its name.
pub fn schemas() -> Object {
    let mut settings = SchemaSettings::draft2020_12();
    settings.definitions_path = "/components/schemas".into();
    let mut generator = settings.into_generator();
    // After the semicolon, the field that is read as `Input`.
    macro_rules! request {
        ($($part:ty),* $(; $input:literal)?) => {
            json!({ "allOf": [generator.subschema_for::<Target>(), $(generator.subschema_for::<$part>(),)* $(input($input))?] })
        };
    }
    let requests = [
        (
            "Chat",
            request!(
                Conversation,
                ChatOptions,
                Settings,
                AdapterFields,
                SamplingFields,
                Constraints,
                Choices,
                Streaming
            ),
        ),
        ("ChatPrompt", request!(Conversation)),
        (
            "Completion",
            request!(CompletionOptions, Settings, AdapterFields, SamplingFields, Constraints, Choices, Streaming; "prompt"),
        ),
        (
            "Response",
            request!(
                ResponseInput,
                ResponseOptions,
                Settings,
                AdapterFields,
                SamplingFields,
                Constraints,
                Streaming
            ),
        ),
        ("ResponsePrompt", request!(ResponseInput)),
        ("Embedding", request!(EmbeddingFields, TextOptions, AdapterFields; "input")),
        ("Rerank", request!(RerankFields, TextOptions, AdapterFields)),
        (
            "Messages",
            request!(MessagesFields, Settings, AdapterFields, SamplingFields, Constraints, PlainStreaming),
        ),
        ("MessagesPrompt", request!(MessagesFields)),
        (
            "LlamaCompletion",
            request!(LlamaOptions, Settings, AdapterFields, SamplingFields, Constraints, Choices, Streaming; "prompt"),
        ),
        (
            "LlamaEmbedding",
            request!(LlamaEmbeddingFields, EmbeddingFields, TextOptions, AdapterFields; "input"),
        ),
        (
            "Infill",
            request!(
                InfillFields,
                LlamaOptions,
                Settings,
                AdapterFields,
                SamplingFields,
                Constraints,
                Choices,
                Streaming
            ),
        ),
        ("Tokenize", request!(TokenizeOptions; "content")),
        ("Detokenize", request!(; "tokens")),
        ("OllamaChatRequest", request!(OllamaChat, OllamaSettings)),
        ("OllamaGenerateRequest", request!(OllamaGenerate, OllamaSettings)),
        ("OllamaEmbedding", request!(EmbeddingFields, TextOptions, AdapterFields; "prompt")),
        ("Model", request!()),
        ("Scales", json!(generator.subschema_for::<Vec<Scaled>>())),
    ];
    let mut schemas = generator.take_definitions(true);
    schemas.extend(requests.map(|(name, schema)| (name.into(), schema)));
    schemas
}

fn input(name: &str) -> Value {
    let schema =
        json!({ "description": "Text, token ids, or a list of either", "type": ["string", "array"] });
    json!({ "type": "object", "properties": { name: schema } })
}
