//! A timeout on silence. ureq's own are for a whole body, which may rightly take half an hour.

use std::time::Duration;

use ureq::unversioned::transport::{Buffers, ConnectionDetails, Connector, NextTimeout, Transport};

#[derive(Debug, Clone, Copy)]
pub struct IdleTimeout(pub Option<Duration>);

impl<In: Transport> Connector<In> for IdleTimeout {
    type Out = IdleTransport<In>;

    fn connect(&self, _: &ConnectionDetails, below: Option<In>) -> Result<Option<Self::Out>, ureq::Error> {
        Ok(below.map(|below| IdleTransport { below, timeout: *self }))
    }
}

impl IdleTimeout {
    fn shorten(self, next: NextTimeout) -> NextTimeout {
        match self.0 {
            Some(idle) if idle < *next.after => NextTimeout { after: idle.into(), ..next },
            _ => next,
        }
    }
}

#[derive(Debug)]
pub struct IdleTransport<In> {
    below: In,
    timeout: IdleTimeout,
}

impl<In: Transport> Transport for IdleTransport<In> {
    fn buffers(&mut self) -> &mut dyn Buffers {
        self.below.buffers()
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), ureq::Error> {
        self.below.transmit_output(amount, self.timeout.shorten(timeout))
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, ureq::Error> {
        self.below.await_input(self.timeout.shorten(timeout))
    }

    fn is_open(&mut self) -> bool {
        self.below.is_open()
    }

    fn is_tls(&self) -> bool {
        self.below.is_tls()
    }
}
