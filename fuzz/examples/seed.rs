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
    for choice in 0..10 {
        let request = testing::request(DIALECTS[usize::from(choice) / 2], choice % 2 == 0);
        let body = |turn: Turn| {
            let response = block_on(Provider::new([turn]).oneshot(request.clone().map(Full::new)))?;
            io::Result::Ok(block_on(response.into_body().collect())?.to_bytes().to_vec())
        };
        let (whole, failed) = (body(answer.clone())?, body(answer.clone().overload_after(2))?);
        let resumed = [body(answer.clone().end_after(5))?, whole.clone()].join(&NEXT_ATTEMPT);
        for body in [whole, failed, resumed, request.body().to_vec()] {
            seeds.push([vec![choice], body].concat());
        }
    }
    fs::create_dir_all("seeds")?;
    seeds.iter().enumerate().try_for_each(|(n, seed)| fs::write(format!("seeds/{n}"), seed))
}
