"""Healthy images of Debian's own languages, servers and tools."""

from sample_images.installers import debian, install_script
from sample_images.stage import Stage


def jdk_node(stage: Stage) -> None:
    debian(stage, "openjdk-17-jdk-headless libjna-jni nodejs node-sqlite3 node-iconv")
    home = "/usr/lib/jvm/java-17-openjdk-amd64"
    stage.env(JAVA_HOME=home, LANG="C.UTF-8")
    stage.prepend_path(f"{home}/bin")
    stage.cmd("jshell")


def postgres(stage: Stage) -> None:
    debian(stage, "postgresql-15 postgresql-contrib postgresql-plperl-15 gosu libnss-wrapper")
    install_script(stage, "postgres-entrypoint.sh", "/usr/local/bin/docker-entrypoint.sh")
    stage.env(PGDATA="/var/lib/postgresql/data", LANG="C.UTF-8")
    stage.prepend_path("/usr/lib/postgresql/15/bin")
    stage.entrypoint("docker-entrypoint.sh")
    stage.cmd("postgres")


def toolchain(stage: Stage) -> None:
    debian(stage, "gcc g++ gfortran libc6-dev make gdb cmake git perl ruby")
    stage.cmd("/bin/bash")


def r_php(stage: Stage) -> None:
    debian(
        stage,
        "r-base-core r-recommended php-cli php-curl php-gd php-intl php-mbstring php-mysql php-pgsql"
        " php-redis php-sqlite3 php-xml php-zip",
    )
    stage.env(LANG="C.UTF-8")
    stage.cmd("R")


def media(stage: Stage) -> None:
    debian(
        stage,
        "ffmpeg imagemagick nginx libnginx-mod-stream libnginx-mod-http-image-filter python3-scipy"
        " python3-opencv",
    )
    stage.cmd("nginx", "-g", "daemon off;")
