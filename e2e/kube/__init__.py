"""Tests of deploy/: the Helm chart, the KServe runtime, the dashboard and the alerts."""
