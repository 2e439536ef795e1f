//! A gigabyte through a blind tunnel of `run --intercept`, beside none.

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    process::{Command, Stdio},
    thread,
    time::Instant,
};

use crate::common::{loopback::Process, row};

const MEGABYTES: usize = 1000;

pub fn report() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = server.local_addr().unwrap();
    thread::spawn(move || {
        let megabyte = vec![0; 1_000_000];
        for mut client in server.incoming().map(Result::unwrap) {
            (0..MEGABYTES).for_each(|_| client.write_all(&megabyte).unwrap());
        }
    });
    let mut gateway = Command::new(std::env::var("GATEWAY").unwrap());
    gateway.args(["run", "--intercept", "--log-file", "/dev/null", "--"]);
    gateway.args(["sh", "-c", "echo $HTTPS_PROXY; read line"]).env("NO_PROXY", "127.0.0.1");
    let mut gateway =
        Process(gateway.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
    let mut proxy = String::new();
    BufReader::new(gateway.0.stdout.take().unwrap()).read_line(&mut proxy).unwrap();
    let mebibytes = |field: &str| {
        let status = fs::read_to_string(format!("/proc/{}/status", gateway.0.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with(field)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
    };

    let before = mebibytes("VmRSS");
    let mut tunnel = TcpStream::connect(proxy.trim().trim_start_matches("http://")).unwrap();
    write!(tunnel, "CONNECT {address} HTTP/1.1\r\n\r\n").unwrap();
    let (ours, direct) = (speed(tunnel), speed(TcpStream::connect(address).unwrap()));
    row("a tunnel of 1 GB beside none, MB a second", ours, Some(direct), None);
    let grown = mebibytes("VmHWM") - before;
    row("the same, MiB more at the peak", grown, None, Some(("10 or less", grown <= 10.0)));
    row("the same, MiB in all", mebibytes("VmHWM"), None, None);
}

fn speed(mut from: TcpStream) -> f64 {
    let (began, mut buffer, mut total) = (Instant::now(), vec![0; 256 << 10], 0);
    while let length @ 1.. = from.read(&mut buffer).unwrap() {
        total += length;
    }
    assert!(total >= MEGABYTES * 1_000_000);
    MEGABYTES as f64 / began.elapsed().as_secs_f64()
}
