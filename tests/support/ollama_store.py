"""Model stores laid out as Ollama's are."""

import hashlib
import json

KIND = "application/vnd.ollama.image."


def store_model(store, name, weights, **texts):
    """`name` is HOST/NAMESPACE/MODEL/TAG. Each keyword is a further layer, such as template. Gives the manifest."""
    blobs = store / "blobs"
    blobs.mkdir(parents=True, exist_ok=True)
    layers = []
    for kind, content in {"model": weights, **texts}.items():
        digest = hashlib.sha256(str(content).encode()).hexdigest()
        blob = blobs / f"sha256-{digest}"
        if kind != "model":
            blob.write_text(content)
        elif not blob.exists():
            blob.symlink_to(content)
        layers.append({"mediaType": KIND + kind, "digest": f"sha256:{digest}", "size": blob.stat().st_size})
    manifest = store / "manifests" / name
    manifest.parent.mkdir(parents=True, exist_ok=True)
    manifest.write_text(json.dumps({"schemaVersion": 2, "layers": layers}))
    return manifest
