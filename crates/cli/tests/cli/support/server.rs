//! A stand-in for the hub.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::thread;

pub struct Server {
    pub url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Server {
    /// Sends the bytes that `answer` gives for each path, and closes the connection.
    pub fn start(answer: impl Fn(&str) -> Vec<u8> + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { url: url(&listener), requests: Arc::default() };
        let requests = Arc::clone(&server.requests);
        thread::spawn(move || {
            for mut stream in listener.incoming().map(Result::unwrap) {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let request = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
                let response = answer(request.split(' ').nth(1).unwrap_or_default());
                requests.lock().unwrap().push(request);
                // The client may hang up once it has read the head.
                let _ = stream.write_all(&response);
            }
        });
        server
    }

    /// The head of each request so far.
    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

fn url(listener: &TcpListener) -> String {
    format!("http://{}", listener.local_addr().unwrap())
}

/// The address of a server that has stopped.
pub fn closed_port() -> String {
    url(&TcpListener::bind("127.0.0.1:0").unwrap())
}

pub fn response(status: &str, header: &str, body: &[u8]) -> Vec<u8> {
    [format!("HTTP/1.1 {status}\r\nConnection: close\r\n{header}\r\n\r\n").as_bytes(), body].concat()
}

pub fn file(body: &[u8]) -> Vec<u8> {
    response("200 OK", &format!("Content-Length: {}", body.len()), body)
}

pub fn redirect(location: &str) -> Vec<u8> {
    response("307 Temporary Redirect", &format!("Content-Length: 0\r\nLocation: {location}"), b"")
}

pub fn not_found() -> Vec<u8> {
    response("404 Not Found", "Content-Length: 0", b"")
}
