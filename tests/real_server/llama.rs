use std::{
    net::TcpListener,
    process::{Child, Command},
    sync::{Arc, Mutex},
};

use serde_json::json;
use tower_retry_hook::{Dialect, ModelRequest};

/// A `llama-server` process, which is killed when the last clone is dropped.
#[derive(Clone)]
pub struct Llama {
    port: u16,
    process: Arc<Mutex<Process>>,
}

struct Process(Child);

impl Process {
    fn start(port: u16) -> Self {
        Self(Command::new("tests/real_server/serve").arg(port.to_string()).spawn().unwrap())
    }

    fn kill(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

impl Llama {
    /// Returns at once, before the server listens.
    pub fn start() -> Self {
        assert!(std::env::var_os("LLAMA_SERVER").is_some(), "use tests/real_server/run");
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        Self { port, process: Arc::new(Mutex::new(Process::start(port))) }
    }

    pub fn signal(&self, name: &str) {
        let id = self.process.lock().unwrap().0.id();
        assert!(
            Command::new("sh")
                .args(["-c", &format!("kill -{name} {id}")])
                .status()
                .unwrap()
                .success()
        );
    }

    pub fn kill_and_restart(&self) {
        let mut process = self.process.lock().unwrap();
        process.kill();
        *process = Process::start(self.port);
    }

    pub fn request(
        &self,
        dialect: Dialect,
        stream: bool,
        prompt: &str,
        tokens: u64,
    ) -> ModelRequest {
        let (path, key) = match dialect {
            Dialect::Responses => ("responses", "input"),
            Dialect::Anthropic => ("messages", "messages"),
            _ => ("chat/completions", "messages"),
        };
        let body = json!({"model": "smol", "stream": stream, "temperature": 0, key: [{"role": "user", "content": prompt}]});
        let mut request =
            ModelRequest::post(format!("http://127.0.0.1:{}/v1/{path}", self.port), &body).unwrap();
        request.set_token_limit(tokens).unwrap();
        request
    }
}
