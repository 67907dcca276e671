//! The machine that the workers run on: this one, or another behind `--via`.

use super::client::{Patience, Worker};
use super::{Launch, eviction, upload};
use crate::device;
use crate::device::Sensors;
use crate::protocol::{Capability, Device, Evicted, Request, SensorRequest, SensorSnapshot};
use crate::support::monitor::Monitor;
use anyhow::{Context, Result};
use std::path::{Path, PathBuf};

enum Place {
    Local(Box<Sensors>),
    /// A worker with no model, so that no sensor is read in a timed process.
    Remote(Box<Worker>),
}

pub struct Host {
    place: Place,
    pub device: Device,
}

impl Host {
    pub fn local() -> Self {
        Self { place: Place::Local(Box::default()), device: device::describe() }
    }

    pub fn remote(launch: &Launch, patience: &Patience) -> Result<Self> {
        let mut worker = Worker::connect_with_short_timeout(launch, patience)
            .context("--via reaches no bench; check that the command logs in without a password, and give --via-program the path of bench there")?;
        let device = worker
            .sense()?
            .device
            .context("the worker behind --via does not describe its device; update bench there")?;
        Ok(Self { place: Place::Remote(worker.into()), device })
    }

    pub fn read_sensors(&mut self, request: SensorRequest) -> Result<SensorSnapshot> {
        match &mut self.place {
            Place::Local(sensors) => {
                Ok(sensors.survey(&SensorRequest { own_pids: Vec::new(), ..request }))
            }
            Place::Remote(worker) => worker.ask(&Request::Survey(request)).context(
                "cannot read the sensors of the device behind --via; check the connection",
            ),
        }
    }

    /// Drops a model from the page cache, as far as the system allows.
    pub fn evict(&mut self, model: &Path) -> Result<Evicted> {
        match &mut self.place {
            Place::Local(_) => Ok(eviction::evict(model)),
            Place::Remote(worker) if worker.can(&Capability::Evict) => {
                worker.ask(&Request::Evict { model: model.to_owned() })
            }
            Place::Remote(_) => Ok(Evicted { cached_share: None }),
        }
    }

    /// Puts a model's files where its worker can read them, and gives the path of the first there.
    pub fn deliver(
        &mut self,
        files: &[PathBuf],
        hashes: &[String],
        monitor: &Monitor,
    ) -> Result<PathBuf> {
        match &mut self.place {
            Place::Local(_) => {
                Ok(std::path::absolute(files.first().context("the model has no file")?)?)
            }
            Place::Remote(worker) => upload::send(worker, files, hashes, monitor)
                .context("cannot send the model through --via"),
        }
    }
}
