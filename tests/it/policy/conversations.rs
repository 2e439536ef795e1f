//! An agent takes many steps through random faults, feedback, overflows, moves and returns.

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use fastrand::Rng;
use futures::future::join_all;
use http_body_util::{BodyExt, Full};
use serde_json::{Value, json};
use tower::{Layer, ServiceExt, service_fn};

use crate::support::{strict, *};

const STEPS: usize = 14;

/// Two strict providers with one window.
struct World {
    dialect: Dialect,
    rng: Rng,
    down: Option<&'static str>,
    window: usize,
    answers: usize,
    /// Who answered last, and to what.
    accepted: Option<(String, Value)>,
}

impl World {
    fn respond(&mut self, issuer: &str, body: &Value) -> Turn {
        assert_eq!(strict::disorder(self.dialect, body), None, "{body:#}");
        if self.down == Some(issuer) || self.rng.u8(..12) == 0 {
            return Turn::status(503);
        } else if let Some(refusal) = strict::refusal(self.dialect, body, issuer) {
            return refusal;
        } else if strict::turns(self.dialect, body).len() > self.window {
            return Turn::error(400, "context_length_exceeded", "Too long.");
        }
        (self.answers, self.accepted) = (self.answers + 1, Some((issuer.into(), body.clone())));
        let tool = if self.rng.u8(..5) == 0 { "klock" } else { "clock" };
        strict::answer(self.dialect, body, issuer, tool, self.answers)
    }
}

fn first_request(dialect: Dialect) -> ModelRequest {
    let thinking = json!({"thinking": {"type": "enabled", "budget_tokens": 1024}});
    let fields = match dialect {
        Dialect::Anthropic => json!({"thinking": thinking["thinking"], "max_tokens": 2048}),
        Dialect::Converse => {
            json!({"additionalModelRequestFields": thinking, "inferenceConfig": {"maxTokens": 2048}})
        }
        Dialect::Responses => json!({"input": [{"role": "user", "content": "Hello"}]}),
        Dialect::Interactions => {
            json!({"input": [{"type": "user_input", "content": [{"type": "text", "text": "Hello"}]}]})
        }
        _ => json!({}),
    };
    with_fields(with_tools(dialect, false, false), fields).keep_turn()
}

/// Each turn without what a repair may change.
fn substance(dialect: Dialect, body: &Value) -> Vec<String> {
    let turns = strict::turns(dialect, body).into_iter();
    let said = turns.filter(|turn| turn.texts.len() + turn.calls.len() + turn.results.len() > 0);
    said.map(|turn| format!("{:?}", (turn.role, turn.texts, turn.calls.len(), turn.results.len())))
        .collect()
}

/// Returns how often the conversation was repaired, shortened and answered by another provider.
async fn run(dialect: Dialect, seed: u64, layer: Model) -> Result<[usize; 3], ModelError> {
    let mut rng = Rng::with_seed(seed);
    let (window, answers, accepted) = (rng.usize(18..40), 0, None);
    let world = Arc::new(Mutex::new(World {
        dialect,
        rng: rng.fork(),
        down: None,
        window,
        answers,
        accepted,
    }));
    let shared = world.clone();
    let client = service_fn(move |request: http::Request<Full<Bytes>>| {
        let world = shared.clone();
        async move {
            let body = json_of(&request.body().clone().collect().await.unwrap().to_bytes());
            let issuer = if request.uri().host() == Some("backup") { "backup" } else { "primary" };
            let turn = world.lock().unwrap().respond(issuer, &body);
            Provider::new([turn]).oneshot(request).await
        }
    });
    let backup = policy::fallback([policy::Target::endpoint("http://backup").unwrap()]);
    let model = layer
        .policy(backup)
        .policy(policy::fit_context())
        .policy(policy::valid_tool_calls().times(9));
    let (model, mut request) = (model.layer(client), first_request(dialect));
    let (mut counts, mut instruction, mut earlier) =
        ([0; 3], "Hello".to_owned(), None::<(String, Value)>);
    for step in 0..STEPS {
        world.lock().unwrap().down = [Some("primary"), Some("backup"), None, None][rng.usize(..4)];
        let response = model.clone().oneshot(request).await?;
        request = response.request().clone();
        let reply = response.into_reply().await?;
        let (issuer, body) = world.lock().unwrap().accepted.take().unwrap();
        assert!(
            body.to_string().contains(&instruction) && body.to_string().contains("Hello"),
            "{body:#}"
        );

        let did = |policy| reply.history().records().any(|record| record.policy() == Some(policy));
        if let Some((earlier_issuer, earlier)) = earlier.filter(|_| !did("fit_context")) {
            assert!(
                substance(dialect, &body).starts_with(&substance(dialect, &earlier)),
                "{earlier:#}\n{body:#}"
            );
            let [now, before] =
                [&body, &earlier].map(|body| format!("{:?}", strict::turns(dialect, body)));
            assert!(
                did("repair")
                    || issuer != earlier_issuer
                    || now.starts_with(&before[..before.len() - 1])
            );
            counts[2] += usize::from(issuer != earlier_issuer);
        }
        (counts[0], counts[1]) =
            (counts[0] + usize::from(did("repair")), counts[1] + usize::from(did("fit_context")));
        earlier = Some((issuer, body));

        request.append_reply(&reply).unwrap();
        request
            .append_tool_results(
                reply.tool_calls().iter().map(|call| (call, Ok::<_, &str>("Noon."))),
            )
            .unwrap();
        if rng.u8(..4) == 0 {
            instruction = format!("INSTRUCTION{step}.");
            request.append_message(Role::User, &instruction).unwrap();
        }
    }
    Ok(counts)
}

#[tokio::test(start_paused = true)]
async fn every_request_is_valid_or_is_repaired_and_nothing_is_lost_or_rewritten_unannounced() {
    for dialect in DIALECTS {
        let mut totals = [0; 3];
        for seed in 0..12 {
            let counts = run(dialect, seed, Model::new().health(seed % 3 == 0)).await;
            let counts = counts.unwrap_or_else(|error| panic!("{dialect:?}, seed {seed}: {error}"));
            totals = [0, 1, 2].map(|place| totals[place] + counts[place]);
        }
        let signs = dialect != Dialect::Ollama;
        assert_eq!(totals.map(|total| total > 0), [signs, true, true], "{dialect:?}");
        let unrepaired =
            join_all((0..4).map(|seed| run(dialect, seed, Model::new().repair(false))));
        assert_eq!(unrepaired.await.iter().any(Result::is_err), signs, "{dialect:?}");
    }
}
