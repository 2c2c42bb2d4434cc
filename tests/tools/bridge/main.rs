//! `ros-bridge CONFIGURATION`: a zenoh router with the ROS 2 plugin. Its makers publish the plugin as a crate, but not
//! their program around it.

use zenoh::internal::plugins::PluginsManager;
use zenoh::internal::runtime::RuntimeBuilder;

#[tokio::main]
async fn main() -> zenoh::Result<()> {
    zenoh::init_log_from_env_or("warn");
    let config = zenoh::Config::from_json5(&std::env::args().nth(1).ok_or("give a configuration in JSON5")?)?;
    let mut plugins = PluginsManager::static_plugins_only();
    plugins.declare_static_plugin::<zenoh_plugin_ros2dds::ROS2Plugin, _>("ros2dds", true);
    let mut router = RuntimeBuilder::new(config).plugins_manager(plugins).build().await?;
    router.start().await?;
    println!(r#"{{"type": "listening"}}"#);
    std::future::pending().await
}
