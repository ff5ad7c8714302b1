//! The report's figures, as its JSON has them. Programs rely on the keys: add to them, and change none.

use serde::{Deserialize, Serialize};

use super::advice::advise;
use super::device::DeviceRow;
use super::row::Row;
use super::rules::RuleRow;

#[derive(Default, Deserialize, Serialize)]
pub struct Report {
    pub threads: u64,
    pub peak_bytes: u64,
    #[serde(default = "one")]
    pub processes: u64,
    /// How long the job ran. Only the report of a job has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seconds_run: Option<f64>,
    pub datasets: Vec<Row>,
    #[serde(default)]
    pub notices: Vec<String>,
    #[serde(default)]
    pub advice: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<RuleRow>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device: Option<DeviceRow>,
}

fn one() -> u64 {
    1
}

impl Report {
    /// The report of a process in which no HDF5 loaded the connector.
    pub fn of_nothing(notices: Vec<String>) -> Report {
        Report { processes: 1, notices, ..Report::default() }.advised()
    }

    /// The report with the advice that its figures call for.
    pub fn advised(self) -> Report {
        let (has_one_core, is_of_job) = (self.threads <= self.processes, self.seconds_run.is_some());
        Report { advice: advise(&self.datasets, &self.notices, has_one_core, is_of_job), ..self }
    }

    pub fn json(&self) -> String {
        serde_json::to_string(self).expect("every key is a string") + "\n"
    }
}
