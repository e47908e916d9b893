//! Proxies that lead to one server, whichever host the client asks for.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::mpsc::{Receiver, channel};
use std::thread;

use super::server::{Request, Server, listen};

pub struct Proxy {
    pub address: String,
    /// The host and port that each connection asked for.
    pub targets: Receiver<String>,
}

impl Proxy {
    pub fn http(server: &Server) -> Self {
        Self::start(server, |client| {
            let target = Request::read(client).path().to_owned();
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            target
        })
    }

    pub fn socks5(server: &Server) -> Self {
        Self::start(server, |client| {
            let method_count = read(client, 2)[1];
            read(client, method_count);
            client.write_all(&[5, 0]).unwrap();
            let request = read(client, 5);
            assert_eq!(request[..4], [5, 1, 0, 3], "the client must connect to a host by its name");
            let (host, port) = (String::from_utf8(read(client, request[4])).unwrap(), read(client, 2));
            client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).unwrap();
            format!("{host}:{}", u16::from_be_bytes([port[0], port[1]]))
        })
    }

    fn start(server: &Server, handshake: fn(&mut TcpStream) -> String) -> Self {
        let (upstream, (sender, targets)) = (server.url["http://".len()..].to_owned(), channel());
        let address = listen(move |mut client| {
            sender.send(handshake(&mut client)).unwrap();
            let server = TcpStream::connect(&upstream).unwrap();
            relay(&client, &server);
            relay(&server, &client);
        });
        Self { address, targets }
    }
}

fn read(stream: &mut TcpStream, len: u8) -> Vec<u8> {
    let mut bytes = vec![0; len.into()];
    stream.read_exact(&mut bytes).unwrap();
    bytes
}

fn relay(from: &TcpStream, to: &TcpStream) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    thread::spawn(move || io::copy(&mut from, &mut to).and_then(|_| to.shutdown(Shutdown::Write)));
}
