//! Extra setup for the agents that need more than a base URL to go through `run`. It reads their
//! settings files but never writes them, and never overrides what the user chose there. Where it
//! cannot be sure, it leaves the calls alone.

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

const AGENTS: &[(&str, Adapt)] =
    &[("claude", claude), ("codex", codex), ("gemini", gemini), ("pi", pi)];

pub fn adapt(program: &Path, launch: &mut Launch<'_>) -> io::Result<Option<String>> {
    let agent =
        AGENTS.iter().find(|(name, _)| program.file_stem().is_some_and(|stem| stem == *name));
    agent.map_or(Ok(None), |(_, adapt)| adapt(launch))
}

/// Whether `command` is Claude Code, with a model that it turns to when its first is overloaded.
pub fn has_its_own_fallback(command: &[OsString]) -> bool {
    let is_claude = command
        .first()
        .and_then(|program| Path::new(program).file_stem())
        .is_some_and(|stem| stem == "claude");
    is_claude
        && (value_of(command, "--fallback-model").is_some()
            || claudes_settings(command).any(|settings| !settings["fallbackModel"].is_null()))
}

fn claudes_settings(arguments: &[OsString]) -> impl Iterator<Item = Value> {
    let given = value_of(arguments, "--settings").unwrap_or_default();
    let files = [
        ".claude/settings.json",
        ".claude/settings.local.json",
        "/etc/claude-code/managed-settings.json",
        &given,
    ]
    .map(PathBuf::from);
    let files =
        files.into_iter().chain([folder("CLAUDE_CONFIG_DIR", ".claude").join("settings.json")]);
    files.map(read_json).chain(serde_json::from_str(&given).ok())
}

fn claude(launch: &mut Launch<'_>) -> io::Result<Option<String>> {
    let clouds = ["CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY"];
    let names = |settings: Value| {
        clouds.iter().chain(&["ANTHROPIC_BASE_URL"]).any(|name| !settings["env"][name].is_null())
    };
    if claudes_settings(&launch.arguments).any(names)
        || clouds.into_iter().any(|name| variable(name).is_some())
    {
        launch.variables.remove("ENABLE_TOOL_SEARCH");
        return Ok(launch.leave("ANTHROPIC_BASE_URL", "Claude Code's settings name its provider"));
    }
    Ok(None)
}

fn codex(launch: &mut Launch<'_>) -> io::Result<Option<String>> {
    let home = folder("CODEX_HOME", ".codex");
    let mut files = vec![home.join("config.toml"), "/etc/codex/config.toml".into()];
    files.extend(env::current_dir()?.ancestors().map(|project| project.join(".codex/config.toml")));
    let profile = value_of(&launch.arguments, "--profile").or(value_of(&launch.arguments, "-p"));
    files.extend(profile.map(|name| home.join(format!("{name}.config.toml"))));
    let login = read_json(home.join("auth.json"));
    // Only `codex exec` reads `CODEX_API_KEY`.
    let has_a_key = variable("CODEX_API_KEY").is_some() && launch.has_any(&["exec", "e"])
        || login["OPENAI_API_KEY"].is_string() && login["tokens"].is_null();
    let may_name_one = |file| read(file).parse().map_or(true, |table| names_a_provider(&table));
    if files.into_iter().any(may_name_one) || launch.has_any(&["--oss"]) {
        return Ok(launch.leave("OPENAI_BASE_URL", "Codex's settings name its provider"));
    } else if !has_a_key {
        return Ok(Some("Codex has no API key, and a ChatGPT login goes to another host".into()));
    }
    if let Some(url) = launch.url("OPENAI_BASE_URL") {
        // The user's own `-c` comes later, and so wins.
        let setting = format!("openai_base_url={}", toml::Value::from(url));
        launch.arguments.splice(..0, ["-c".into(), setting.into()]);
    }
    Ok(None)
}

/// Older releases have their profiles in the same file.
fn names_a_provider(settings: &toml::Table) -> bool {
    let profiles = settings
        .get("profiles")
        .and_then(toml::Value::as_table)
        .into_iter()
        .flat_map(toml::Table::values);
    settings.contains_key("openai_base_url")
        || settings.get("model_provider").is_some_and(|name| name.as_str() != Some("openai"))
        || profiles.filter_map(toml::Value::as_table).any(names_a_provider)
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
        return Ok(launch.leave(
            "GOOGLE_GEMINI_BASE_URL",
            "Gemini CLI has not chosen to log in with an API key",
        ));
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
    let chosen = value_of(&launch.arguments, "--agent-dir");
    // Pi takes that flag out, and then looks for a command in its first argument.
    let skipped =
        if launch.arguments.first().is_some_and(|first| first == "--agent-dir") { 2 } else { 0 };
    if launch
        .arguments
        .get(skipped)
        .is_some_and(|first| COMMANDS.iter().any(|command| first == command))
    {
        return Ok(None);
    }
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
    Ok(Some(why).filter(|_| !own.is_empty()))
}

impl Launch<'_> {
    fn url(&self, variable: &str) -> Option<String> {
        Some(self.variables.get(variable)?.to_str()?.to_owned())
    }

    /// Gives the command the user's own value of `variable`, and returns why.
    fn leave(&mut self, variable: &str, why: &str) -> Option<String> {
        self.variables.remove(variable);
        Some(why.into())
    }

    fn has_any(&self, words: &[&str]) -> bool {
        self.arguments.iter().any(|argument| words.iter().any(|word| argument == word))
    }
}

/// The value of `flag`, which follows it or is joined to it.
fn value_of(arguments: &[OsString], flag: &str) -> Option<String> {
    let mut arguments = arguments.iter().map(|argument| argument.to_string_lossy());
    let joined = arguments.find_map(|argument| argument.strip_prefix(flag).map(str::to_owned))?;
    if joined.is_empty() {
        arguments.next().map(Into::into)
    } else {
        Some(joined.trim_start_matches('=').into())
    }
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
