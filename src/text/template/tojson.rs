//! The `tojson` filter, writing what Python's `json.dumps` writes: models were trained on that.

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Error, ErrorKind, State, Value};

use super::{marks, python};

const MAX_DEPTH: usize = 128;
const MAX_INDENT: usize = 64;

struct Writer {
    json: String,
    ensure_ascii: bool,
    mark: Option<char>,
    sort_keys: bool,
    indent: Option<String>,
    item_separator: String,
    key_separator: String,
}

pub(super) fn tojson(
    state: &State,
    value: &Value,
    ensure_ascii: Option<Value>,
    options: Kwargs,
) -> Result<String, Error> {
    let is_true = |flag: Option<Value>| flag.is_some_and(|flag| flag.is_true());
    let indent = options.get::<Option<Value>>("indent")?.map(|indent| match indent.as_usize() {
        Some(width) => " ".repeat(width.min(MAX_INDENT)),
        None => indent.to_string(),
    });
    let (item_separator, key_separator) = match options.get::<Option<Value>>("separators")? {
        Some(pair) => (pair.get_item_by_index(0)?.to_string(), pair.get_item_by_index(1)?.to_string()),
        None => (if indent.is_some() { "," } else { ", " }.to_owned(), ": ".to_owned()),
    };
    let mut writer = Writer {
        json: String::new(),
        ensure_ascii: is_true(ensure_ascii.or(options.get("ensure_ascii")?)),
        mark: marks::mark(state),
        sort_keys: is_true(options.get("sort_keys")?),
        indent,
        item_separator,
        key_separator,
    };
    options.assert_all_used()?;
    writer.value(value, 0)?;
    Ok(writer.json)
}

impl Writer {
    fn value(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        match value.kind() {
            ValueKind::String => self.string(value.as_str().unwrap_or_default()),
            ValueKind::Map | ValueKind::Seq | ValueKind::Iterable if depth < MAX_DEPTH => {
                self.collection(value, depth)?;
            }
            _ => self.json += &scalar(value)?,
        }
        Ok(())
    }

    fn collection(&mut self, collection: &Value, depth: usize) -> Result<(), Error> {
        let is_map = collection.kind() == ValueKind::Map;
        let mut items: Vec<Value> = collection.try_iter()?.collect();
        if is_map && self.sort_keys {
            items.sort();
        }
        self.json.push(if is_map { '{' } else { '[' });
        for (index, item) in items.iter().enumerate() {
            if index > 0 {
                self.json += &self.item_separator;
            }
            self.new_line(depth + 1);
            if is_map {
                self.string(&item.as_str().map_or_else(|| scalar(item), |key| Ok(key.to_owned()))?);
                self.json += &self.key_separator;
                self.value(&collection.get_item(item)?, depth + 1)?;
            } else {
                self.value(item, depth + 1)?;
            }
        }
        if !items.is_empty() {
            self.new_line(depth);
        }
        self.json.push(if is_map { '}' } else { ']' });
        Ok(())
    }

    fn new_line(&mut self, depth: usize) {
        if let Some(indent) = &self.indent {
            self.json.push('\n');
            self.json += &indent.repeat(depth);
        }
    }

    fn string(&mut self, text: &str) {
        for letter in serde_json::Value::from(text).to_string().chars() {
            if self.ensure_ascii && letter > '~' && Some(letter) != self.mark {
                let mut units = [0; 2];
                self.json.extend(letter.encode_utf16(&mut units).iter().map(|unit| format!("\\u{unit:04x}")));
            } else {
                self.json.push(letter);
            }
        }
    }
}

fn scalar(value: &Value) -> Result<String, Error> {
    match value.kind() {
        ValueKind::None => Ok("null".to_owned()),
        ValueKind::Bool => Ok(value.is_true().to_string()),
        ValueKind::Number if value.is_integer() => Ok(value.to_string()),
        ValueKind::Number => {
            f64::try_from(value.clone()).map(|number| python::float(number).replace("inf", "Infinity"))
        }
        kind => {
            Err(Error::new(ErrorKind::InvalidOperation, format!("tojson cannot write this {kind} value")))
        }
    }
}
