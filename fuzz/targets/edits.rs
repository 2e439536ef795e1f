//! An edit keeps valid JSON valid and its other members alone, and one that fails changes nothing.
#![no_main]

use serde_json::{Map, Value};
use tower_retry_hook::{ModelRequest, Role, testing};
use tower_retry_hook_fuzz::*;

const EDITED: &str = "model messages input contents max_tokens max_completion_tokens \
    max_output_tokens generationConfig generation_config options continue_final_message \
    add_generation_prompt inferenceConfig";

fn untouched(body: &[u8]) -> Option<Map<String, Value>> {
    let mut members: Map<_, _> = serde_json::from_slice(body).ok()?;
    members.retain(|key, _| !EDITED.split(' ').any(|edited| edited == key));
    Some(members)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (choice, body) = choice(input);
    let (dialect, text) = (DIALECTS[choice / 2 % DIALECTS.len()], "\"},\n\\");
    let mut request = ModelRequest::from(testing::request(dialect, true)).with_dialect(dialect);
    request.set_body(body.to_vec());
    let edited = match choice / 12 % 5 {
        0 => request.append_message(Role::User, text),
        1 => request.append_message(Role::Assistant, text),
        2 => request.set_feedback(text, text),
        3 => request.set_model(text),
        _ => request.set_token_limit(7),
    };
    match (edited, untouched(body)) {
        (Err(_), _) => assert_eq!(request.body(), body),
        (Ok(()), Some(before)) => assert_eq!(untouched(request.body()), Some(before)),
        (Ok(()), None) => {}
    }
});
