//! The machine that the workers run on: this one, or another behind `--via`.

use super::{Launch, Worker, upload};
use crate::device::{
    Sensors, {self},
};
use crate::protocol::{Device, Request, SensorRequest, SensorSnapshot};
use anyhow::{Context, Result};
use std::path::PathBuf;

enum Place {
    Here(Box<Sensors>),
    /// A worker with no model, so that no sensor is read in a timed process.
    There(Box<Worker>),
}

pub struct Host {
    place: Place,
    pub device: Device,
}

impl Host {
    pub fn open(remote: Option<&Launch>) -> Result<Self> {
        let Some(launch) = remote else {
            return Ok(Self { place: Place::Here(Box::default()), device: device::describe() });
        };
        let mut worker = Worker::connect_with_short_timeout(launch)
            .context("--via reaches no bench; check that the command logs in without a password, and give --via-program the path of bench there")?;
        let device = worker
            .sense()?
            .device
            .context("the worker behind --via does not describe its device; update bench there")?;
        Ok(Self { place: Place::There(worker.into()), device })
    }

    /// A device that no longer answers gives nothing, and its cases fail by themselves.
    pub fn survey(&mut self, request: SensorRequest) -> SensorSnapshot {
        match &mut self.place {
            Place::Here(sensors) => {
                sensors.survey(&SensorRequest { own_pids: Vec::new(), ..request })
            }
            Place::There(worker) => worker.ask(&Request::Survey(request)).unwrap_or_default(),
        }
    }

    pub fn first_reading(&mut self) -> SensorSnapshot {
        self.survey(SensorRequest { arrival: true, ..SensorRequest::default() })
    }

    /// Where a worker finds the first of a model's files, once they are all there.
    pub fn deliver(&mut self, files: &[PathBuf], hashes: &[String]) -> Result<PathBuf> {
        match &mut self.place {
            Place::Here(_) => {
                Ok(std::path::absolute(files.first().context("the model has no file")?)?)
            }
            Place::There(worker) => {
                upload::send(worker, files, hashes).context("cannot send the model through --via")
            }
        }
    }
}
