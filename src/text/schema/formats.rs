//! The values of `format`: JSON Schema's, OpenAPI's, and those that pydantic and zod add.
//!
//! Each pattern takes the usual spellings, and none that a validator would refuse.

pub(super) enum Format {
    Text(String),
    /// The least and the greatest.
    Integers([f64; 2]),
    /// It says what a value is for, and any value will do.
    Hint,
    /// One of zod's, which spells it out as patterns beside it.
    Spelled,
    Unknown,
}

const YEAR: &str = "(?:[1-9][0-9]{3}|0[0-9]{2}[1-9])";
const LEAP_YEAR: &str = "(?:[0-9]{2}(?:0[48]|[2468][048]|[13579][26])|(?:0[48]|[2468][048]|[13579][26])00)";
const MONTH_AND_DAY: &str =
    "(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)";
const MINUTE: &str = "(?:[01][0-9]|2[0-3]):[0-5][0-9]";
const CLOCK_DURATION: &str = "T(?:[0-9]+H(?:[0-9]+M(?:[0-9]+S)?)?|[0-9]+M(?:[0-9]+S)?|[0-9]+S)";
const CALENDAR_DURATION: &str = "(?:[0-9]+Y(?:[0-9]+M(?:[0-9]+D)?)?|[0-9]+M(?:[0-9]+D)?|[0-9]+D)";
const LABEL: &str = "[A-Za-z0-9](?:[A-Za-z0-9-]{0,61}[A-Za-z0-9])?";
const OCTET: &str = "(?:25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])";
const HEX: &str = "[0-9A-Fa-f]";
const URI_CHARACTER: &str = "(?:[A-Za-z0-9._~!$&'()*+,;=:@-]|%[0-9A-Fa-f]{2})";

pub(super) fn find(name: &str) -> Format {
    let date = || format!("(?:{YEAR}-{MONTH_AND_DAY}|{LEAP_YEAR}-02-29)");
    let time = || format!(r"{MINUTE}:[0-5][0-9](?:\.[0-9]{{1,9}})?(?:Z|[+-]{MINUTE})");
    let ipv4 = || format!(r"{OCTET}(?:\.{OCTET}){{3}}");
    let uuid = |version: &str, variant: &str| {
        format!("{HEX}{{8}}-{HEX}{{4}}-{version}{HEX}{{3}}-{variant}{HEX}{{3}}-{HEX}{{12}}")
    };
    let base64 = |last: &str| {
        format!("(?:[A-Za-z0-9{last}]{{4}})*(?:[A-Za-z0-9{last}]{{2}}==|[A-Za-z0-9{last}]{{3}}=)?")
    };
    let pattern = match name {
        "date" => date(),
        "time" => time(),
        "date-time" => format!("{}T{}", date(), time()),
        "duration" => format!("P(?:{CALENDAR_DURATION}(?:{CLOCK_DURATION})?|{CLOCK_DURATION}|[0-9]+W)"),
        "email" | "idn-email" => {
            let word = "[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+";
            format!(r"{word}(?:\.{word})*@(?:{LABEL}\.)+[A-Za-z]{{2,63}}")
        }
        "hostname" | "idn-hostname" => format!(r"{LABEL}(?:\.{LABEL})*"),
        "ipv4" => ipv4(),
        "ipv6" => ipv6(),
        "ipvanyaddress" => format!("{}|{}", ipv4(), ipv6()),
        "uuid" | "guid" => uuid(HEX, HEX),
        "uuid1" | "uuid3" | "uuid4" | "uuid5" | "uuid6" | "uuid7" | "uuid8" => uuid(&name[4..], "[89ABab]"),
        "uri" | "iri" | "url" => uri(),
        "uri-reference" | "iri-reference" => {
            let first = URI_CHARACTER.replace(":@", "@");
            format!("{}|(?:{first}+{}|(?:/(?:{URI_CHARACTER}+{})?)?){}", uri(), path(), path(), ending())
        }
        "json-pointer" => "(?:/(?:[^/~]|~[01])*)*".into(),
        "byte" | "base64" => base64("+/"),
        "int32" => return Format::Integers([i32::MIN.into(), i32::MAX.into()]),
        "int64" => return Format::Integers([i64::MIN as f64, i64::MAX as f64]),
        "binary" | "password" | "path" | "file-path" | "directory-path" | "float" | "double" => {
            return Format::Hint;
        }
        "base64url" | "cidrv4" | "cidrv6" | "cuid" | "cuid2" | "e164" | "emoji" | "ends_with"
        | "includes" | "ksuid" | "lowercase" | "nanoid" | "starts_with" | "ulid" | "uppercase" | "xid" => {
            return Format::Spelled;
        }
        _ => return Format::Unknown,
    };
    Format::Text(format!("^(?:{pattern})$"))
}

/// Eight groups, or fewer around one `::`.
fn ipv6() -> String {
    let group = format!("{HEX}{{1,4}}");
    let shortened = (0..8).map(|before| {
        let start = if before == 0 { ":".into() } else { format!("(?:{group}:){{{before}}}") };
        let end =
            if before == 7 { String::new() } else { format!("(?:{group}(?::{group}){{0,{}}})?", 6 - before) };
        format!("{start}:{end}")
    });
    format!("(?:{group}:){{7}}{group}|{}", shortened.collect::<Vec<_>>().join("|"))
}

fn uri() -> String {
    let user = URI_CHARACTER.replace(":@", ":");
    let host = format!(r"(?:{user}+@)?(?:{LABEL}(?:\.{LABEL})*|\[(?:{})\])(?::[0-9]{{1,5}})?", ipv6());
    format!(
        "[A-Za-z][A-Za-z0-9+.-]*:(?://{host}|//(?:/{URI_CHARACTER}+)|/?{URI_CHARACTER}+){}{}",
        path(),
        ending()
    )
}

fn path() -> String {
    format!("(?:/{URI_CHARACTER}*)*")
}

/// A query and a fragment.
fn ending() -> String {
    format!(r"(?:\?(?:{URI_CHARACTER}|[/?])*)?(?:#(?:{URI_CHARACTER}|[/?])*)?")
}
