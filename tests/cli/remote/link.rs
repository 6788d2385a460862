//! A link to the host that a test can watch and break.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use super::Lab;

#[derive(Clone, Copy, PartialEq)]
pub enum Link {
    Up,
    Closed,
    /// Nothing passes, and neither end is told.
    Dead,
}

/// Routes the host `far` through a link whose state `judge` gives, from the bytes that have passed one way.
pub fn route(lab: &Lab, judge: impl Fn(usize) -> Link + Send + Sync + 'static) {
    let (listener, port, judge) = (TcpListener::bind("127.0.0.1:0").unwrap(), lab.sshd.port, Arc::new(judge));
    let near = listener.local_addr().unwrap().port();
    lab.configure(&format!("Host far\nPort {near}\nHostKeyAlias [127.0.0.1]:{port}"));
    let carry = move |mut from: TcpStream, mut to: TcpStream| {
        let judge = judge.clone();
        thread::spawn(move || {
            let (mut buffer, mut passed) = ([0; 64 << 10], 0);
            loop {
                let length = from.read(&mut buffer).unwrap_or(0);
                passed += length;
                match judge(passed) {
                    Link::Up if length > 0 && to.write_all(&buffer[..length]).is_ok() => {}
                    Link::Dead => return thread::sleep(Duration::from_secs(600)),
                    _ => return drop((from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both))),
                }
            }
        })
    };
    thread::spawn(move || {
        for client in listener.incoming().map(Result::unwrap) {
            let server = TcpStream::connect(("127.0.0.1", port)).unwrap();
            carry(client.try_clone().unwrap(), server.try_clone().unwrap());
            carry(server, client);
        }
    });
}

/// Routes the host `far` through a link that stays up. The result takes the most bytes that a connection has carried one
/// way since it was last called.
pub fn count(lab: &Lab) -> impl Fn() -> usize + use<> {
    let most = Arc::new(AtomicUsize::new(0));
    let counted = most.clone();
    route(lab, move |passed| {
        counted.fetch_max(passed, Relaxed);
        Link::Up
    });
    move || most.swap(0, Relaxed)
}
