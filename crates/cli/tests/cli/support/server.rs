//! An HTTP server that sends whatever a test wants, whole or not.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

/// The head of a request.
#[derive(Clone, Debug)]
pub struct Request(Vec<String>);

impl Request {
    pub fn read(stream: &TcpStream) -> Self {
        let lines = BufReader::new(stream).lines().map_while(Result::ok);
        Self(lines.take_while(|line| !line.is_empty()).collect())
    }

    pub fn is_get(&self) -> bool {
        self.0[0].starts_with("GET ")
    }

    pub fn path(&self) -> &str {
        self.0[0].split(' ').nth(1).unwrap()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.0.iter().filter_map(|line| line.split_once(": "));
        headers.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    /// The first byte that it asks for.
    pub fn start(&self) -> usize {
        self.header("range").map_or(0, |range| range["bytes=".len()..range.len() - 1].parse().unwrap())
    }
}

pub struct Server {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    /// Sends the bytes that `answer` gives for each request, and closes the connection.
    pub fn start(mut answer: impl FnMut(&Request) -> Vec<u8> + Send + 'static) -> Self {
        let requests = Arc::<Mutex<Vec<_>>>::default();
        let log = Arc::clone(&requests);
        let address = listen(move |mut stream| {
            let request = Request::read(&stream);
            log.lock().unwrap().push(request.clone());
            // The client may hang up once it has read the head.
            let _ = stream.write_all(&answer(&request));
        });
        Self { url: format!("http://{address}"), requests }
    }

    /// The requests since this was last called.
    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

/// Serves one connection after another, at the host and port that it returns.
pub fn listen(serve: impl FnMut(TcpStream) + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || listener.incoming().map(Result::unwrap).for_each(serve));
    address
}

/// The address of a server that has stopped.
pub fn closed_port() -> String {
    format!("http://{}", TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap())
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

pub fn refusal(status: &str) -> Vec<u8> {
    response(status, "Content-Length: 0", b"")
}
