"""The machinery that turns the small library into verdicts: settings, data, stored runs, workers and studies."""
