//! Reads what matters about a request.

use std::{borrow::Cow, ops::Range, sync::Arc};

use http::{Method, Uri};

use super::{
    Background, Dialect,
    framing::Layout,
    json::{Index, Json},
    model_in_url, tools,
    turn_kind::{is_assistant, is_tool_result},
};

/// The facts about a request that its call needs, from one pass over the body.
#[derive(Clone, Debug, Default)]
pub(crate) struct Profile {
    pub(crate) dialect: Option<Dialect>,
    /// The dialect that edits follow: `dialect`, or else the one that the body looks like.
    pub(crate) shape: Option<Dialect>,
    pub(crate) stream: bool,
    /// How the response is framed, if the dialect knows beforehand.
    pub(super) layout: Layout,
    /// Where the list of turns stands in the body. Empty if there is none.
    pub(super) turns: Range<u32>,
    pub(crate) choices: u64,
    pub(crate) model: Option<Arc<str>>,
    pub(crate) token_limit: Option<u64>,
    /// The text of a last turn that is the assistant's.
    pub(crate) prefill: String,
    /// An empty answer can be the right one.
    pub(crate) may_be_empty: bool,
    /// The answer may stop before its first word even though the model has reasoned.
    pub(crate) may_stop_early: bool,
    /// It asks for no answer at all.
    pub(crate) wants_nothing: bool,
    /// It may be a request for a model's answer.
    pub(crate) may_generate: bool,
    /// It is not known to ask for something else, such as speech, an image or a count.
    pub(crate) makes_text: bool,
    /// Its path belongs to a dialect, even if its body cannot be read.
    is_at_a_model: bool,
    pub(crate) offers_tools: bool,
    pub(crate) constrained: bool,
    pub(crate) effect: Effect,
    pub(crate) purpose: Purpose,
    pub(crate) background: Background,
}

/// What sending a request may do, beyond its answer and its bill.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Effect {
    None,
    /// It offers a tool that the provider runs on the outside world.
    Tools,
    /// It adds a turn to a stored conversation, or starts a job that is not rejoined.
    Stores,
    /// It is an upload, a new batch or the like.
    Creates,
    #[default]
    Unknown,
}

/// What a request is for, going by its method and path.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// It asks a model for an answer.
    Generate,
    /// It asks for embeddings, a count of tokens, speech, an image or the like.
    Compute,
    /// It reads or changes what the provider keeps for an account.
    Manage,
    #[default]
    Unknown,
}

/// Ends of paths at which a `POST` only computes: first an answer, and then anything else.
const GENERATES: &[&str] = &[
    "/completions",
    "/completion",
    "/infill",
    "/v1/chat",
    "/v2/chat",
    "/invoke",
    "/invoke-with-response-stream",
    ":generateContent",
    ":streamGenerateContent",
    ":predict",
    "/interactions",
    ":rawPredict",
    ":streamRawPredict",
];
const COMPUTES: &[&str] = &[
    "/embeddings",
    "/embedding",
    "/embed",
    "/rerank",
    "/reranking",
    "/moderations",
    "/count_tokens",
    "/count-tokens",
    "/input_tokens",
    "/tokenize",
    "/detokenize",
    "/audio/speech",
    "/audio/transcriptions",
    "/audio/translations",
    "/images/generations",
    "/images/edits",
    "/images/variations",
    "/ocr",
    "/responses/compact",
    ":countTokens",
    ":computeTokens",
    ":embedContent",
    ":batchEmbedContents",
];
/// Steps of paths at which a `POST` changes what the provider keeps.
const MANAGES: &[&str] = &[
    "files",
    "uploads",
    "batches",
    "cancel",
    "jobs",
    "fine_tuning",
    "vector_stores",
    "conversations",
    "containers",
    "cachedContents",
    "fileSearchStores",
    "batchGenerateContent",
    "batchPredictionJobs",
    "tuningJobs",
    "model-invocation-job",
    "async-invoke",
];

impl Profile {
    pub(crate) fn read(method: &Method, uri: &Uri, body: &[u8], chosen: Option<Dialect>) -> Self {
        let mut index = Index::outline();
        let body = index.parse(body).unwrap_or_default();
        let mut path = Cow::from(uri.path().trim_end_matches('/'));
        if path.contains('%') {
            path = path.replace("%3A", ":").replace("%3a", ":").into();
        }
        let find = |fits: &dyn Fn(Dialect) -> bool| Dialect::ALL.iter().copied().find(|&d| fits(d));
        let readable = method == Method::POST && body.is_object();
        let dialect = chosen.or_else(|| find(&|d| readable && d.wire().serves(&path, body)));
        let shape = dialect.or_else(|| find(&|d| body.get(d.wire().turns_key()).is_array()));
        let background = body.get("background").bool() == Some(true);
        let is_at = |ends: &[&str]| ends.iter().any(|end| path.ends_with(end));
        // A body that is compressed cannot be read, but its path still says what it is for.
        let at_a_model =
            method == Method::POST && find(&|d| d.wire().serves(&path, body)).is_some();
        let job = dialect.filter(|_| background).map(|d| d.wire().background()).unwrap_or_default();
        let asks_for_an_answer = dialect.is_some() || is_at(GENERATES);
        let purpose = match method == Method::POST {
            true if is_at(COMPUTES) => Purpose::Compute,
            true if asks_for_an_answer && body.is_object() => Purpose::Generate,
            // A body that cannot be read may name anything.
            true if asks_for_an_answer => Purpose::Unknown,
            true if !path.split(['/', ':']).any(|step| MANAGES.contains(&step)) => Purpose::Unknown,
            _ => Purpose::Manage,
        };
        let stores = background && job != Background::Rejoined
            || body.has_any(["conversation", "conversation_id", "thread"]);
        let effect = match purpose {
            _ if method.is_idempotent() => Effect::None,
            Purpose::Manage if !at_a_model => Effect::Creates,
            Purpose::Compute if !background => Effect::None,
            Purpose::Unknown if !at_a_model && !is_at(GENERATES) => Effect::Unknown,
            _ if stores => Effect::Stores,
            _ if tools::can_act(body) => Effect::Tools,
            _ => Effect::None,
        };
        let in_body = || Some(body.get("model").text()).filter(|model| !model.is_empty());

        let mut profile = Self {
            dialect,
            shape,
            stream: body.get("stream").bool() == Some(true) || path.ends_with("-stream"),
            layout: dialect.map(|dialect| dialect.wire().layout(&path)).unwrap_or_default(),
            choices: 1,
            model: model_in_url::model(uri).map(Cow::from).or_else(in_body).map(Arc::from),
            may_generate: dialect.is_some()
                || readable && matches!(purpose, Purpose::Generate | Purpose::Unknown),
            makes_text: match purpose {
                Purpose::Generate => generates_text(&path, body),
                Purpose::Unknown => true,
                Purpose::Compute | Purpose::Manage => false,
            },
            is_at_a_model: at_a_model,
            offers_tools: tools::are_offered(body),
            effect,
            purpose,
            background: job,
            ..Self::default()
        };
        if let Some(wire) = shape.map(Dialect::wire) {
            let number = |paths: &[&[&str]]| paths.iter().find_map(|path| body.at(path).u64());
            let turns = body.get(wire.turns_key());
            let last_turn = turns.items().last().unwrap_or_default();
            if turns.is_array() {
                profile.turns = turns.span().start as u32..turns.span().end as u32;
            }
            profile.stream |= wire.streams(&path, body);
            profile.choices = number(wire.choice_counts()).unwrap_or(1);
            profile.token_limit = number(wire.token_limits());
            if is_assistant(last_turn) {
                let content = last_turn.get("content").or(last_turn.get("parts"));
                let parts = content.items().map(|part| part.get("text"));
                profile.prefill = parts.chain([content]).map(Json::text).collect();
            }
            profile.constrained = wire.is_constrained(body);
            profile.wants_nothing = wire.wants_nothing(body) || profile.token_limit == Some(0);
            profile.may_stop_early = is_assistant(last_turn)
                || wire.stop_sequences().iter().any(|path| body.at(path).is_set());
            profile.may_be_empty =
                profile.wants_nothing || profile.may_stop_early || is_tool_result(last_turn);
        }
        profile
    }

    /// Whether it may be a call to a model, for an answer or for anything else.
    pub(crate) fn is_a_model_call(&self) -> bool {
        self.may_generate || self.purpose == Purpose::Compute || self.is_at_a_model
    }
}

/// For a path that serves text models, and may serve others too.
fn generates_text(path: &str, body: Json<'_>) -> bool {
    if path.ends_with("/invoke") || path.ends_with(":predict") {
        return body.has_any(["messages", "prompt"]);
    }
    let asked = body.get("generationConfig").get("responseModalities");
    !asked.items().any(|kind| !kind.name().eq_ignore_ascii_case(b"text"))
}

impl Dialect {
    /// The dialect that a URL speaks, going by its path alone.
    pub(crate) fn at(uri: &Uri) -> Option<Self> {
        Profile::read(&Method::POST, uri, br#"{"model":"any","messages":[]}"#, None).dialect
    }
}
