"""Three colours as one white-balanced picture of the transmitted light."""
