"""Rules proposed from labelled data: `logicnet suggest`."""
