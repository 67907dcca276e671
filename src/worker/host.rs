//! The machine that the workers run on: this one, or another behind `--via`.

use super::client::{WaitPolicy, Worker};
use super::transport::Disconnected;
use super::{Launch, eviction, upload};
use crate::device;
use crate::device::Sensors;
use crate::protocol::{Capability, Device, Evicted, Request, SensorRequest, SensorSnapshot, Tool};
use crate::support::monitor::Monitor;
use anyhow::{Context, Result};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const LONGEST_OUTAGE: Duration = Duration::from_secs(60);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
const MOST_OUTAGES_IN_A_TRANSFER: usize = 10;

enum Place {
    Local(Box<Sensors>),
    Remote(Box<Remote>),
}

struct Remote {
    /// A worker that loads no model, so that no sensor is read in a timed process.
    worker: Worker,
    launch: Launch,
    wait_policy: WaitPolicy,
    has_given_up: bool,
}

impl Remote {
    /// Reconnects if the connection has dropped. Returns true if it had dropped and is back.
    fn reconnect_if_lost(&mut self) -> bool {
        let Remote { worker, launch, wait_policy, has_given_up } = self;
        if *has_given_up || wait_policy.monitor.is_cancelled() || worker.read_memory().is_ok() {
            return false;
        }
        wait_policy.monitor.note("The connection to the device has dropped; waiting for it");
        let start = Instant::now();
        while start.elapsed() < LONGEST_OUTAGE.min(wait_policy.timeout)
            && wait_policy.monitor.pause(RETRY_PAUSE).is_ok()
        {
            if let Ok(new) = Worker::connect_with_short_timeout(launch, wait_policy) {
                *worker = new;
                return true;
            }
        }
        *has_given_up = true;
        false
    }
}

/// The machine that the workers run on.
pub struct Host {
    place: Place,
    pub device: Device,
}

impl Host {
    pub fn local() -> Self {
        Self { place: Place::Local(Box::default()), device: device::describe() }
    }

    pub fn remote(launch: &Launch, wait_policy: &WaitPolicy) -> Result<Self> {
        let worker = Worker::connect_with_short_timeout(launch, wait_policy)
            .context("--via reaches no bench; check that the command logs in without a password, and give --via-program the path of bench there")?;
        let launch = launch.clone();
        let wait_policy = wait_policy.clone();
        let mut remote = Remote { worker, launch, wait_policy, has_given_up: false };
        let reading = match remote.worker.read_memory() {
            Err(_) if remote.reconnect_if_lost() => remote.worker.read_memory(),
            reading => reading,
        };
        let device = reading?
            .device
            .context("the worker behind --via does not describe its device; update bench there")?;
        Ok(Self { place: Place::Remote(remote.into()), device })
    }

    /// The build of `bench` on another device.
    pub fn remote_tool(&self) -> Option<&Tool> {
        let Place::Remote(remote) = &self.place else { return None };
        remote.worker.hello.tool.as_ref()
    }

    /// Whether `error` was caused by a dropped connection that is now back, so that it is worth
    /// trying again.
    pub fn has_recovered_from(&mut self, error: &anyhow::Error) -> bool {
        let Place::Remote(remote) = &mut self.place else { return false };
        // Each worker has a connection of its own, which may drop alone.
        remote.reconnect_if_lost()
            || (error.is::<Disconnected>()
                && !remote.has_given_up
                && remote.wait_policy.monitor.pause(RETRY_PAUSE).is_ok())
    }

    pub fn read_sensors(&mut self, request: SensorRequest) -> Result<SensorSnapshot> {
        match &mut self.place {
            Place::Local(sensors) => {
                Ok(sensors.read(&SensorRequest { own_pids: Vec::new(), ..request }))
            }
            Place::Remote(remote) => remote.worker.ask(&Request::ReadSensors(request)).context(
                "cannot read the sensors of the device behind --via; check the connection",
            ),
        }
    }

    /// Drops a model from the page cache, as far as the system allows.
    pub fn evict(&mut self, model: &Path) -> Result<Evicted> {
        match &mut self.place {
            Place::Local(_) => Ok(eviction::evict(model)),
            Place::Remote(remote) if remote.worker.can(&Capability::Evict) => {
                remote.worker.ask(&Request::Evict { model: model.to_owned() })
            }
            Place::Remote(_) => Ok(Evicted { cached_share: None }),
        }
    }

    /// Puts a model's files where its worker can read them, and returns the first file's path
    /// there.
    pub fn deliver(
        &mut self,
        files: &[PathBuf],
        hashes: &[String],
        monitor: &Monitor,
    ) -> Result<PathBuf> {
        let mut outages = 0;
        while let Place::Remote(remote) = &mut self.place {
            let sent = upload::send(&mut remote.worker, files, hashes, monitor);
            if sent.is_ok() || outages == MOST_OUTAGES_IN_A_TRANSFER || !remote.reconnect_if_lost()
            {
                return sent.context("cannot send the model through --via");
            }
            outages += 1;
        }
        Ok(std::path::absolute(files.first().context("the model has no file")?)?)
    }
}
