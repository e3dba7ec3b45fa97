//! The native methods of `colstream.spark.Native`, and the calls back to it.
//!
//! `with_env` turns a panic into a Java exception. Java passes only strings, arrays and the keys of [`handles`], so no call
//! can make this library access invalid memory.

#![expect(unsafe_code, reason = "the JVM finds a native method by its symbol name")]

use std::{cell::Cell, sync::OnceLock};

use colstream::Stop;
use jni::{
    Env, EnvUnowned, JValue, JavaVM,
    errors::{Result as JniResult, ThrowRuntimeExAndDefault},
    jni_sig, jni_str,
    objects::{JByteArray, JClass, JString},
    refs::Global,
    sys::jlong,
};

use crate::{handles, request};

/// The reference also keeps the JVM from unloading this library, whose threads outlive the calls.
static NATIVE_CLASS: OnceLock<Global<JClass<'static>>> = OnceLock::new();

thread_local! {
    /// False on this library's own threads, which never call Java.
    static IS_JAVA_THREAD: Cell<bool> = const { Cell::new(false) };
}

// SAFETY: the symbol is unique to this library, and the signature is that of `String call(String)`.
#[unsafe(no_mangle)]
extern "system" fn Java_colstream_spark_Native_call<'local>(
    mut env: EnvUnowned<'local>,
    class: JClass<'local>,
    request: JString<'local>,
) -> JString<'local> {
    env.with_env(|env| {
        let request = request.try_to_string(env)?;
        let response = run_native(env, &class, || request::handle_request(&request))?;
        JString::from_str(env, response)
    })
    .resolve::<ThrowRuntimeExAndDefault>()
}

// SAFETY: the symbol is unique to this library, and the signature is that of `long readBatch(long)`.
#[unsafe(no_mangle)]
extern "system" fn Java_colstream_spark_Native_readBatch<'local>(
    mut env: EnvUnowned<'local>,
    class: JClass<'local>,
    handle: jlong,
) -> jlong {
    env.with_env(|env| run_native(env, &class, || handles::READERS.get(handle)?.lock().export_next_batch()))
        .resolve::<ThrowRuntimeExAndDefault>()
}

// SAFETY: the symbol is unique to this library, and the signature is that of `void writeRows(long, byte[])`.
#[unsafe(no_mangle)]
extern "system" fn Java_colstream_spark_Native_writeRows<'local>(
    mut env: EnvUnowned<'local>,
    class: JClass<'local>,
    handle: jlong,
    rows: JByteArray<'local>,
) {
    env.with_env(|env| {
        let rows = env.convert_byte_array(&rows)?;
        run_native(env, &class, || handles::WRITERS.get(handle)?.lock().writer.write(&rows))
    })
    .resolve::<ThrowRuntimeExAndDefault>()
}

/// Returns a `Stop` that is set, on a Java thread, once that thread is interrupted or its task is killed.
pub(crate) fn create_interrupt_stop() -> Stop {
    Stop::when(|| IS_JAVA_THREAD.get() && poll_java_thread().unwrap_or(true))
}

fn poll_java_thread() -> JniResult<bool> {
    let Some(class) = NATIVE_CLASS.get() else { return Ok(false) };
    JavaVM::singleton()?.with_local_frame(1, |env| {
        flush_log(env, class)?;
        env.call_static_method(class, jni_str!("isCancelled"), jni_sig!("()Z"), &[])?.z()
    })
}

/// Runs `operation`, forwards the log, and throws its error as a Java exception.
fn run_native<T: Default>(
    env: &mut Env<'_>,
    class: &JClass<'_>,
    operation: impl FnOnce() -> colstream::Result<T>,
) -> JniResult<T> {
    if NATIVE_CLASS.get().is_none() && NATIVE_CLASS.set(env.new_global_ref(class)?).is_ok() {
        colstream_logging::install_log_queue();
    }
    IS_JAVA_THREAD.set(true);
    let result = operation();
    flush_log(env, class)?;
    result.or_else(|error| {
        let kind = JString::from_str(env, format!("{:?}", error.kind()))?;
        let message = JString::from_str(env, error.to_string())?;
        let signature = jni_sig!("(Ljava/lang/String;Ljava/lang/String;)V");
        env.call_static_method(
            class,
            jni_str!("throwError"),
            signature,
            &[JValue::from(&kind), JValue::from(&message)],
        )?;
        Ok(T::default())
    })
}

fn flush_log(env: &mut Env<'_>, class: &JClass<'_>) -> JniResult<()> {
    for (level, message) in colstream_logging::take_queued_records() {
        env.with_local_frame(2, |env| {
            let level = JString::from_str(env, level.as_str())?;
            let message = JString::from_str(env, message.replace(char::is_control, " "))?;
            let signature = jni_sig!("(Ljava/lang/String;Ljava/lang/String;)V");
            env.call_static_method(class, jni_str!("log"), signature, &[JValue::from(&level), JValue::from(&message)])?
                .v()
        })?;
    }
    Ok(())
}
