use std::time::Duration;

use crate::support::*;

fn read(text: &str) -> Result<Config, String> {
    toml::from_str(text).map_err(|error| error.message().to_owned())
}

/// A file of format version 1 with every key. It must open in every release.
const VERSION_1: &str = r#"
version = 1
max_retries = 3
max_resamples = 1
max_attempts = 9
backoff = "1500ms"
max_backoff = "2 min"
max_wait = "off"
retry_for = "1h 30m"
stall_timeout = "90s"
first_response_timeout = "1.5 minutes"
plain_response_timeout = false
gap_timeout = 0
thinking_gap_timeout = "5m"
no_output_timeout = "10m"
finish_timeout = "1s"
call_timeout = "1d"
delivery = "first-output"
continuation = "vllm-prefill"
max_event_bytes = "1 MiB"
max_held_bytes = 2000
max_request_bytes = "3MB"
fallbacks = ["small", { url = "https://b.example", model = "m", api_key_env = "KEY", api_key_header = "x-api-key" }]

[agents.quick]
stall_timeout = "5s"
"#;

#[test]
fn a_version_1_file_opens_whole_and_survives_a_round_trip() {
    let config = read(VERSION_1).unwrap();
    let written = toml::to_string(&config).unwrap();
    assert_eq!(read(&written).unwrap(), config);
    assert_eq!(
        serde_json::from_value::<Config>(serde_json::to_value(&config).unwrap()).unwrap(),
        config
    );
    for line in [
        r#"retry_for = "5400s""#,
        r#"gap_timeout = "off""#,
        r#"max_request_bytes = "3000000 B""#,
        r#"api_key_env = "KEY""#,
    ] {
        assert!(written.contains(line), "{written}");
    }
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    assert_eq!(read(&format!("\u{feff}{}", VERSION_1.replace('\n', "\r\n"))), read(VERSION_1));
}

#[test]
fn an_error_names_its_key() {
    for (text, key) in [
        ("max_retrys = 3", "max_retrys"),
        ("max_retries = -1", "max_retries"),
        ("max_retries = 99999999999", "max_retries"),
        ("backoff = 5", "backoff"),
        ("backoff = [1]", "backoff"),
        ("backoff = \"\"", "backoff"),
        ("delivery = \"soon\"", "delivery"),
        ("max_attempts = 0", "max_attempts"),
        ("max_held_bytes = \"32 MiBs\"", "max_held_bytes"),
        ("version = 2", "version"),
        ("fallbacks = 3", "fallbacks"),
        ("fallbacks = [{ modle = \"m\" }]", "modle"),
        ("[agents.a]\nstall_timeout = \"soon\"", "stall_timeout"),
        ("[agents.a.agents.b]", "agents"),
    ] {
        let error = read(text).unwrap_err();
        assert!(error.contains(&format!("`{key}`")), "{error}");
    }
    assert!(read(VERSION_1).unwrap().for_agent("slow").unwrap_err().to_string().contains("quick"));
    let missing_key =
        read("fallbacks = [{ model = \"m\", api_key_env = \"NO_SUCH_VARIABLE\" }]").unwrap();
    assert!(Model::new().config(&missing_key).unwrap_err().to_string().contains("api_key_env"));
}

#[test]
fn a_stronger_stall_timeout_outranks_the_finer_clocks_below_it() {
    let agent = read(
        "gap_timeout = \"1s\"\n[agents.a]\nstall_timeout = \"5s\"\nthinking_gap_timeout = \"9s\"",
    )
    .unwrap()
    .for_agent("a");
    assert_eq!(agent.unwrap(), Config::new().stall_timeout(secs(5)).thinking_gap_timeout(secs(9)));
}

#[test]
fn a_bad_flag_changes_nothing() {
    let mut config = Config::new().backoff(Duration::from_millis(20));
    assert!(config.set("--backoff-ms", "-1").unwrap_err().to_string().contains("--backoff-ms"));
    assert!(config.set("--bakoff", "1s").is_err() && config.set("--backoff-ms", " ").is_ok());
    assert_eq!(config, Config::new().backoff(Duration::from_millis(20)));
}

#[tokio::test(start_paused = true)]
async fn a_requests_own_configuration_outranks_the_layers_for_that_call() {
    let layer =
        Model::new().config(&read("max_retries = 3\nfallbacks = [\"b\"]").unwrap()).unwrap();
    assert_eq!(
        ask(
            layer.clone(),
            chat().with_extension(Config::new().max_retries(0)),
            [Turn::status(503)]
        )
        .await
        .1,
        2
    );
    assert_eq!(ask(layer, chat(), [Turn::status(503)]).await.1, 8);
}

#[tokio::test(start_paused = true)]
async fn turning_max_backoff_off_removes_the_cap_and_not_the_backoff() {
    let layer =
        Model::new().config(&read("max_backoff = \"off\"\nmax_retries = 10").unwrap()).unwrap();
    let error = ask(layer.clone(), chat(), [Turn::status(503)]).await.0.unwrap_err();
    let waits: Vec<_> = error.history().records().filter_map(Record::wait).collect();
    assert!(waits.len() == 10 && waits[9] >= secs(256), "{waits:?}");
    assert_eq!(ask(layer, chat(), [Turn::status(429).header("retry-after", "86400")]).await.1, 1);
}

#[test]
fn a_url_or_a_list_in_place_of_a_fallbacks_model_shows_the_right_form() {
    for (entry, form) in
        [("https://a.example/v1?key=secret", "{ url = "), ("a, b", r#"["a", "b"]"#)]
    {
        let error = toml::from_str::<Config>(&format!("fallbacks = ['{entry}']")).unwrap_err();
        assert!(error.message().contains(form) && !error.message().contains("secret"), "{error}");
    }
    let error = Config::new().set("fallbacks", "a, HTTP://b").unwrap_err();
    assert!(error.to_string().contains("{ url = "), "{error}");
    toml::from_str::<Config>("fallbacks = ['gpt://folder/model', 'a/b:free']").unwrap();
}

#[test]
fn an_unset_variable_is_named_unless_it_may_be_a_pasted_key() {
    for (text, is_named) in [
        ("UNSET_API_KEY_2", true),
        ("unset_key", true),
        ("sk-proj-abc123", false),
        ("gsk_Ab3dEf6hIj9kLm2nOp5q", false),
        ("0123456789ABCDEF0123456789ABCDEF", false),
    ] {
        let config = toml::from_str(&format!("fallbacks = [{{ api_key_env = '{text}' }}]"));
        let error = Model::new().config(&config.unwrap()).unwrap_err().to_string();
        assert_eq!(error.contains(text), is_named, "{error}");
    }
}

#[test]
fn the_manuals_table_has_every_setting_and_no_other() {
    let page = include_str!("../../../docs/reference.md").split("## Settings").nth(1).unwrap();
    let rows = page
        .lines()
        .skip_while(|line| !line.starts_with("| `"))
        .take_while(|line| !line.is_empty());
    let mut listed: Vec<_> =
        rows.flat_map(|row| row.split('|').nth(1).unwrap().split('`').skip(1).step_by(2)).collect();
    let mut keys: Vec<_> =
        Config::SETTINGS.iter().map(|setting| setting.key).chain(["fallbacks", "rules"]).collect();
    listed.sort_unstable();
    keys.sort_unstable();
    assert_eq!(listed, keys);
}

#[tokio::test(start_paused = true)]
async fn fallbacks_are_named_in_code_and_in_a_file_as_in_a_flag() {
    let in_code = Config::new().fallbacks(["other=never", "test-*=big"]);
    assert_eq!(
        toml::from_str::<Config>("fallbacks = ['other=never', 'test-*=big']").unwrap(),
        in_code
    );
    let (_, provider) =
        call(Model::new().config(&in_code).unwrap(), chat(), [Turn::status(402)]).await;
    assert_eq!(models(&provider), ["test-model", "big"]);
    for wrong in ["https://a.example", "a,b", " ", "big="] {
        assert!(Model::new().config(&Config::new().fallbacks([wrong])).is_err(), "{wrong}");
    }
}
