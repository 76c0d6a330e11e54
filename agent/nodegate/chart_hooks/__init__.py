"""What the Helm chart's hooks run: the renewal of the CRDs before an upgrade, and both halves of an uninstall."""
