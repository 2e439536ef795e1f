//! Extra setup for the agents that need more than a base URL to go through `run`. It reads their
//! settings files but never writes them, and never overrides what the user chose there.
//!
//! Their files are read and never written, and a choice that the user has made there stands.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};

use super::bases::variable;

/// What a command is started with.
pub struct Launch<'a> {
    pub arguments: Vec<OsString>,
    /// The base URLs, and what an agent needs beside them.
    pub variables: BTreeMap<&'static str, OsString>,
    /// For files that last as long as the command.
    pub folder: &'a Path,
}

/// Sets an agent up. If some of its calls will bypass the gateway, it returns the reason.
type Adapt = fn(&mut Launch<'_>) -> io::Result<Option<String>>;

const AGENTS: &[(&str, Adapt)] = &[("codex", codex), ("gemini", gemini), ("pi", pi)];

pub fn adapt(program: &Path, launch: &mut Launch<'_>) -> io::Result<Option<String>> {
    let agent =
        AGENTS.iter().find(|(name, _)| program.file_stem().is_some_and(|stem| stem == *name));
    agent.map_or(Ok(None), |(_, adapt)| adapt(launch))
}

fn codex(launch: &mut Launch<'_>) -> io::Result<Option<String>> {
    let folder = folder("CODEX_HOME", ".codex");
    let settings: toml::Table = read(folder.join("config.toml")).parse().unwrap_or_default();
    let login = read_json(folder.join("auth.json"));
    // Only `codex exec` reads `CODEX_API_KEY`.
    let has_a_key = variable("CODEX_API_KEY").is_some() && launch.has_any(&["exec", "e"])
        || login["OPENAI_API_KEY"].is_string() && login["tokens"].is_null();
    let provider = settings.get("model_provider").and_then(toml::Value::as_str);
    if settings.contains_key("openai_base_url") || provider.is_some_and(|name| name != "openai") {
        return Ok(left_alone("Codex's settings name its provider"));
    } else if !has_a_key {
        return Ok(left_alone("Codex has no API key, and a ChatGPT login goes to another host"));
    }
    if let Some(url) = launch.url("OPENAI_BASE_URL") {
        // The user's own `-c` comes later, and so wins.
        let setting = format!("openai_base_url={}", toml::Value::from(url));
        launch.arguments.splice(..0, ["-c".into(), setting.into()]);
    }
    Ok(None)
}

/// With a base URL set and no login method in its settings, Gemini CLI picks a method that it then
/// rejects, so we pick one for it.
fn gemini(launch: &mut Launch<'_>) -> io::Result<Option<String>> {
    // The file may have comments, so it is not parsed.
    let settings = read(folder("GEMINI_CLI_HOME", "").join(".gemini/settings.json"));
    let has_chosen = settings.contains("\"selectedType\"");
    if has_chosen
        && ["\"gemini-api-key\"", "\"gateway\""].iter().any(|kind| settings.contains(kind))
    {
        return Ok(None);
    }
    let is_true = |name| variable(name).is_some_and(|value| value == "true");
    let has_another_login =
        has_chosen || is_true("GOOGLE_GENAI_USE_GCA") || is_true("GOOGLE_GENAI_USE_VERTEXAI");
    if has_another_login || variable("GEMINI_API_KEY").is_none() {
        launch.variables.remove("GOOGLE_GEMINI_BASE_URL");
        return Ok(left_alone("Gemini CLI has not chosen to log in with an API key"));
    }
    // This selects the login method that it would have used without a base URL.
    const LOGIN: &str = "GEMINI_CLI_AUTH_OVERRIDE";
    launch.variables.insert(LOGIN, env::var_os(LOGIN).unwrap_or("gemini-api-key".into()));
    Ok(None)
}

fn pi(launch: &mut Launch<'_>) -> io::Result<Option<String>> {
    const COMMANDS: &[&str] =
        &["install", "remove", "uninstall", "update", "list", "config", "auth", "mcp"];
    const PROVIDERS: [(&str, &str, &str); 3] = [
        ("openai", "OPENAI_BASE_URL", ""),
        ("anthropic", "ANTHROPIC_BASE_URL", ""),
        ("google", "GOOGLE_GEMINI_BASE_URL", "/v1beta"),
    ];
    if launch.arguments.first().is_some_and(|first| COMMANDS.iter().any(|command| first == command))
    {
        return Ok(None);
    }
    let chosen = launch.arguments.iter().skip_while(|argument| *argument != "--agent-dir").nth(1);
    let folder = chosen.map_or_else(|| folder("PI_CODING_AGENT_DIR", ".pi/agent"), PathBuf::from);
    let models = read(folder.join("models.json"));
    let logins = read_json(folder.join("auth.json"));
    let mut calls = String::new();
    let mut own = Vec::new();
    for (name, variable, version) in PROVIDERS {
        let has_an_address = match serde_json::from_str::<Value>(&models) {
            Ok(models) => models["providers"][name]["baseUrl"].is_string(),
            // The file may have comments, which JSON does not allow.
            Err(_) => models.contains(&format!("\"{name}\"")),
        };
        // Of the providers, only Anthropic accepts a subscription's login at its usual API.
        if has_an_address || logins[name]["type"] == "oauth" && name != "anthropic" {
            own.push(name);
        } else if let Some(url) = launch.url(variable) {
            let settings = json!({"baseUrl": url + version});
            calls += &format!("  pi.registerProvider(\"{name}\", {settings});\n");
        }
    }
    let file = launch.folder.join("retry-gateway.js");
    fs::write(&file, format!("export default function (pi) {{\n{calls}}}\n"))?;
    launch.arguments.splice(..0, ["-e".into(), file.into()]);
    let why = format!("Pi has an address or a login of its own for {}", own.join(" and "));
    Ok(left_alone(&why).filter(|_| !own.is_empty()))
}

impl Launch<'_> {
    fn url(&self, variable: &str) -> Option<String> {
        Some(self.variables.get(variable)?.to_str()?.to_owned())
    }

    fn has_any(&self, words: &[&str]) -> bool {
        self.arguments.iter().any(|argument| words.iter().any(|word| argument == word))
    }
}

fn left_alone(why: &str) -> Option<String> {
    Some(format!("{why}, so those calls do not go through the gateway"))
}

/// The folder in the variable `name`, or else `usual` under the user's home.
fn folder(name: &str, usual: &str) -> PathBuf {
    variable(name).map_or_else(|| env::home_dir().unwrap_or_default().join(usual), PathBuf::from)
}

fn read(path: PathBuf) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

fn read_json(path: PathBuf) -> Value {
    serde_json::from_str(&read(path)).unwrap_or_default()
}
