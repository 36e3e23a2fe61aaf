//! A checkpoint's keys and values.

use std::collections::BTreeMap;

use crate::error::{Result, error};

#[derive(Debug, Clone, PartialEq)]
#[cfg_attr(feature = "cluster", derive(serde::Serialize, serde::Deserialize))]
pub(crate) enum Value {
    /// Only in config.json, where it often differs from leaving a key out.
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    String(String),
    Array(Array),
}

/// Arrays hold one kind of element, which keeps a large vocabulary compact.
#[derive(Debug, Clone, PartialEq)]
#[cfg_attr(feature = "cluster", derive(serde::Serialize, serde::Deserialize))]
pub(crate) enum Array {
    Bool(Vec<bool>),
    Int(Vec<i64>),
    Float(Vec<f64>),
    String(Vec<String>),
    /// Never sent to a worker, which would have to bound its depth.
    #[cfg_attr(feature = "cluster", serde(skip))]
    Nested(Vec<Array>),
}

#[derive(Debug, Clone, Default, PartialEq)]
#[cfg_attr(feature = "cluster", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Metadata(pub BTreeMap<String, Value>);

impl Metadata {
    pub fn stated(&self, key: &str) -> Option<&Value> {
        self.0.get(key).filter(|value| **value != Value::Null)
    }

    /// The keys that start with `prefix`, without it, and their values other than null.
    pub fn under<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a Value)> {
        let stated = self.0.iter().filter(|(_, value)| **value != Value::Null);
        stated.filter_map(move |(key, value)| Some((key.strip_prefix(prefix)?, value)))
    }

    /// The value of `key`, if present and not null. A value of another type is an error, never a default.
    pub fn get<'a, T: FromValue<'a>>(&'a self, key: &str) -> Result<Option<T>> {
        let convert = |value| {
            T::from_value(value).ok_or_else(|| {
                error!(
                    InvalidModel,
                    "the model's `{key}` is not {}. Download or convert it again",
                    T::EXPECTED
                )
            })
        };
        self.stated(key).map(convert).transpose()
    }

    pub fn set(&mut self, key: impl Into<String>, value: impl Into<Value>) {
        self.0.insert(key.into(), value.into());
    }

    pub fn require<'a, T: FromValue<'a>>(&'a self, key: &str) -> Result<T> {
        self.get(key)?
            .ok_or_else(|| error!(InvalidModel, "the model lacks `{key}`. Download or convert it again"))
    }
}

pub(crate) trait FromValue<'a>: Sized {
    const EXPECTED: &'static str;

    fn from_value(value: &'a Value) -> Option<Self>;
}

macro_rules! from_value {
    ($($type:ty, $expected:literal, { $($pattern:pat => $result:expr),+ })+) => {$(
        impl<'a> FromValue<'a> for $type {
            const EXPECTED: &'static str = $expected;

            fn from_value(value: &'a Value) -> Option<Self> {
                match value {
                    $($pattern => $result,)+
                    _ => None,
                }
            }
        }
    )+};
}

from_value! {
    bool, "true or false", { Value::Bool(flag) => Some(*flag) }
    u32, "a count", { Value::Int(number) => (*number).try_into().ok() }
    usize, "a count", { Value::Int(number) => u32::try_from(*number).ok().map(|count| count as usize) }
    f64, "a finite number", {
        Value::Float(number) => number.is_finite().then_some(*number),
        Value::Int(number) => Some(*number as f64)
    }
    &'a str, "text", { Value::String(text) => Some(text) }
    &'a [String], "a list of texts", { Value::Array(Array::String(texts)) => Some(texts) }
    &'a [f64], "a list of numbers", { Value::Array(Array::Float(numbers)) => Some(numbers) }
    &'a [i64], "one or more integers", {
        Value::Array(Array::Int(numbers)) => Some(numbers),
        Value::Int(number) => Some(std::slice::from_ref(number))
    }
}

macro_rules! into_value {
    ($($type:ty: $given:ident => $value:expr;)+) => {$(
        impl From<$type> for Value {
            fn from($given: $type) -> Self {
                $value
            }
        }
    )+};
}

into_value! {
    bool: flag => Self::Bool(flag);
    u32: count => Self::Int(count.into());
    usize: count => Self::Int(count as i64);
    f32: number => Self::Float(number.into());
    &str: text => Self::String(text.into());
    Array: array => Self::Array(array);
}
