"""The static engine: proofs for all sizes and all data, and alarms with witnesses."""
