"""Certificates for 127.0.0.1, made with openssl."""

import subprocess


def issue(folder, name, authority=None):
    """Returns the paths of a new certificate and its key. Without an authority, it is one."""
    cert, key, settings = (str(folder / f"{name}.{kind}") for kind in ("pem", "key", "cnf"))
    extensions = "basicConstraints=critical,CA:true\nkeyUsage=keyCertSign"
    if authority:
        extensions = "subjectAltName=IP:127.0.0.1\nauthorityKeyIdentifier=keyid"
    with open(settings, "w") as file:
        file.write(
            f"[req]\ndistinguished_name=n\n[n]\n[x]\nsubjectKeyIdentifier=hash\n{extensions}"
        )

    def openssl(*arguments, **options):
        return subprocess.run(["openssl", *arguments], check=True, capture_output=True, **options)

    openssl("ecparam", "-genkey", "-noout", "-name", "prime256v1", "-out", key)
    request = openssl("req", "-new", "-config", settings, "-key", key, "-subj", f"/CN={name}")
    signer = ["-CA", authority[0], "-CAkey", authority[1]] if authority else ["-signkey", key]
    rest = ["-sha256", "-set_serial", "1", "-extfile", settings, "-extensions", "x", "-out", cert]
    openssl("x509", "-req", *signer, *rest, input=request.stdout)
    return cert, key
