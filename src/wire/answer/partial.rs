//! Vertex can stream a call's arguments as values at JSON paths.

use serde_json::Value;

use crate::wire::json::{Json, MAX_DEPTH};

pub(in crate::wire) struct PartialArguments {
    /// `None` once a path has not fitted.
    value: Option<Value>,
    /// The last value is a string that goes on.
    pub(in crate::wire) in_string: bool,
    /// Bytes held, roughly.
    pub(super) size: usize,
}

impl PartialArguments {
    pub(in crate::wire) fn new() -> Self {
        Self { value: Some(Value::Object(Default::default())), in_string: false, size: 0 }
    }

    pub(in crate::wire) fn add(&mut self, argument: Json<'_>) {
        let [path, string, number, boolean, more] =
            argument.pick(["jsonPath", "stringValue", "numberValue", "boolValue", "willContinue"]);
        self.in_string = more.is_set();
        self.size += argument.bytes().len();
        let place = self.value.as_mut().and_then(|root| place(root, &path.text(), &mut self.size));
        match place {
            None => self.value = None,
            Some(Value::String(text)) if !number.or(boolean).exists() => {
                text.push_str(&string.text())
            }
            Some(place) if string.exists() => *place = string.text().into(),
            Some(place) => {
                *place = serde_json::from_slice(number.or(boolean).bytes()).unwrap_or_default()
            }
        }
    }

    /// The JSON after its opening brace. If the values did not fit together, it stays unclosed.
    pub(in crate::wire) fn rest(self) -> String {
        let whole = self.value.filter(|_| !self.in_string).map(|value| value.to_string());
        whole.and_then(|whole| Some(whole.strip_prefix('{')?.to_owned())).unwrap_or_default()
    }
}

/// The value at a path such as `$.stops[0]['full name']`, which is made if it is not there.
fn place<'a>(mut value: &'a mut Value, path: &str, size: &mut usize) -> Option<&'a mut Value> {
    let mut rest = path.strip_prefix('$')?;
    for _ in 1..MAX_DEPTH {
        let key;
        (key, rest) = match rest.as_bytes() {
            [] => return Some(value),
            [b'.', ..] => rest[1..].split_at(rest[1..].find(['.', '[']).unwrap_or(rest.len() - 1)),
            [b'[', b'\'', ..] => rest[2..].split_once("']")?,
            [b'[', b'"', ..] => rest[2..].split_once("\"]")?,
            _ => {
                let index;
                (index, rest) = rest.strip_prefix('[')?.split_once(']')?;
                if value.is_null() {
                    *value = Value::Array(Vec::new());
                }
                let items = value.as_array_mut()?;
                let index = index.parse::<usize>().ok()?;
                if index == items.len() {
                    *size += 4 * size_of::<Value>();
                    items.push(Value::Null);
                }
                value = items.get_mut(index)?;
                continue;
            }
        };
        if value.is_null() {
            // The first member of a map allocates a whole B-tree node.
            *size += 640;
            *value = Value::Object(Default::default());
        }
        value = value.as_object_mut()?.entry(key).or_insert(Value::Null);
    }
    None
}
