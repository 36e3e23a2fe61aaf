//! Chat templates for models whose files have none, under the names that llama.cpp gives their formats.

/// A template's source, after the variables that choose among its variants.
macro_rules! variant {
    ($file:literal, $($setting:literal),+) => {
        concat!($("{%- set ", $setting, " %}\n",)+ include_str!($file))
    };
}

const TEMPLATES: &[(&str, &str)] = &[
    ("chatml", include_str!("chatml.jinja")),
    ("command-r", include_str!("command_r.jinja")),
    ("gemma", include_str!("gemma.jinja")),
    ("granite", include_str!("granite.jinja")),
    ("llama2", variant!("llama2.jinja", "before_system = ''", r"after_system = '\n'")),
    (
        "llama2-sys",
        variant!("llama2.jinja", r"before_system = '<<SYS>>\n'", r"after_system = '\n<</SYS>>\n\n'"),
    ),
    ("llama3", include_str!("llama3.jinja")),
    ("mistral-v7", variant!("mistral_v7.jinja", "gap = ' '")),
    ("mistral-v7-tekken", variant!("mistral_v7.jinja", "gap = ''")),
    ("phi3", include_str!("phi3.jinja")),
    ("phi4", include_str!("phi4.jinja")),
    ("zephyr", include_str!("zephyr.jinja")),
];

/// The Jinja source of a built-in chat template, for [`ModelOptions::chat_template`](crate::ModelOptions).
pub fn builtin_chat_template(name: &str) -> Option<&'static str> {
    TEMPLATES.iter().find(|(own, _)| *own == name).map(|(_, source)| *source)
}

/// The names that [`builtin_chat_template`] knows.
pub fn builtin_chat_templates() -> impl Iterator<Item = &'static str> {
    TEMPLATES.iter().map(|(name, _)| *name)
}
