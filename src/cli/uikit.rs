//! The least that iOS accepts as an app: a delegate, one scene, and an empty window.

use objc2::rc::Retained;
use objc2::{ClassType, MainThreadMarker, MainThreadOnly, define_class};
use objc2_foundation::{NSObjectProtocol, NSString};
use objc2_ui_kit::{
    UIApplication, UIApplicationDelegate, UIResponder, UIScene, UISceneConnectionOptions,
    UISceneDelegate, UISceneSession, UIViewController, UIWindow, UIWindowScene,
    UIWindowSceneDelegate,
};
use ondevice_bench::support::monitor::Monitor;
use std::cell::OnceCell;
use std::sync::OnceLock;

const BACKGROUND: &str = "the app went to the background, where iOS slows and then stops it; leave it in front with the phone unlocked, and go on with --resume";

static MONITOR: OnceLock<Monitor> = OnceLock::new();
/// Set once the scene is in front, which iOS requires before Metal is used.
static IS_ACTIVE: OnceLock<()> = OnceLock::new();

thread_local! {
    /// A scene does not keep its window alive.
    static WINDOW: OnceCell<Retained<UIWindow>> = const { OnceCell::new() };
}

define_class!(
    // SAFETY: UIResponder asks nothing of a subclass, and this one has no state.
    #[unsafe(super(UIResponder))]
    #[name = "BenchAppDelegate"]
    struct AppDelegate;

    // SAFETY: neither protocol requires a method.
    unsafe impl NSObjectProtocol for AppDelegate {}
    unsafe impl UIApplicationDelegate for AppDelegate {}
);

define_class!(
    // SAFETY: as for `AppDelegate`. Info.plist has this name.
    #[unsafe(super(UIResponder))]
    #[name = "BenchSceneDelegate"]
    struct SceneDelegate;

    // SAFETY: no protocol requires a method, and each that is given has its selector's signature.
    unsafe impl NSObjectProtocol for SceneDelegate {}
    unsafe impl UIWindowSceneDelegate for SceneDelegate {}
    unsafe impl UISceneDelegate for SceneDelegate {
        #[unsafe(method(scene:willConnectToSession:options:))]
        fn connect(&self, scene: &UIScene, _: &UISceneSession, _: &UISceneConnectionOptions) {
            let Some(scene) = scene.downcast_ref::<UIWindowScene>() else { return };
            // It stays black, which warms the phone least.
            let window = UIWindow::initWithWindowScene(UIWindow::alloc(self.mtm()), scene);
            window.setRootViewController(Some(&UIViewController::new(self.mtm())));
            window.makeKeyAndVisible();
            WINDOW.with(|kept| kept.set(window).ok());
        }

        #[unsafe(method(sceneDidBecomeActive:))]
        fn become_active(&self, _: &UIScene) {
            UIApplication::sharedApplication(self.mtm()).setIdleTimerDisabled(true);
            IS_ACTIVE.set(()).ok();
        }

        #[unsafe(method(sceneDidEnterBackground:))]
        fn enter_background(&self, _: &UIScene) {
            MONITOR.wait().abort(BACKGROUND);
        }
    }
);

/// Gives the main thread to UIKit, runs `work` once the app is in front, and then ends the process.
pub fn run_in_foreground(monitor: Monitor, work: impl FnOnce(&Monitor) + Send + 'static) {
    let Some(main_thread) = MainThreadMarker::new() else { return };
    let monitor = MONITOR.get_or_init(|| monitor);
    std::thread::spawn(move || {
        IS_ACTIVE.wait();
        work(monitor);
        std::process::exit(0)
    });
    // UIKit finds a class by its name only once it has been registered.
    SceneDelegate::class();
    UIApplication::main(None, Some(&NSString::from_class(AppDelegate::class())), main_thread)
}
