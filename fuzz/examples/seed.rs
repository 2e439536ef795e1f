//! Writes healthy and broken exchanges to `seeds/`, for every target to start from.

use std::{fs, io};

use http_body_util::{BodyExt, Full};
use tower::ServiceExt;
use tower_retry_hook::testing::{self, Provider, Turn};
use tower_retry_hook_fuzz::*;

fn main() -> io::Result<()> {
    let answer = Turn::answer("The keeper climbed the stairs, 灯.").reasoning("hm");
    let answer = answer.tool_call("weather", r#"{"city":"Paris"}"#);
    let mut seeds = vec![b"\x001m2.5s".to_vec(), b"\x00Sun, 06 Nov 2094 08:49:37 GMT".to_vec()];
    for choice in 0..2 * DIALECTS.len() as u8 {
        let request = testing::request(DIALECTS[usize::from(choice) / 2], choice % 2 == 0);
        let body = |turn: Turn| {
            let response = block_on(Provider::new([turn]).oneshot(request.clone().map(Full::new)))?;
            io::Result::Ok(block_on(response.into_body().collect())?.to_bytes().to_vec())
        };
        let (whole, failed) = (body(answer.clone())?, body(answer.clone().overload_after(2))?);
        let resumed = [body(answer.clone().end_after(5))?, whole.clone()].join(&NEXT_ATTEMPT);
        if choice == 10 {
            seeds.push([vec![choice], unsealed(&whole)].concat());
        }
        for body in [whole, failed, resumed, request.body().to_vec()] {
            seeds.push([vec![choice], body].concat());
        }
    }
    fs::create_dir_all("seeds")?;
    seeds.iter().enumerate().try_for_each(|(n, seed)| fs::write(format!("seeds/{n}"), seed))
}

/// Amazon's messages as the `amazon` target takes them.
fn unsealed(mut body: &[u8]) -> Vec<u8> {
    let mut parts = Vec::new();
    while let [_, _, high, low, _, _, _, headers, ..] = *body {
        let message;
        (message, body) = body.split_at(usize::from(u16::from_be_bytes([high, low])));
        parts.push([&[headers], &message[12..message.len() - 4]].concat());
    }
    parts.join(&NEXT_ATTEMPT)
}
