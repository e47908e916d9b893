//! Which proxy a request goes through.
//!
//! ureq's own choice differs from `huggingface_hub`'s: it prefers `ALL_PROXY`, ignores the URL's scheme,
//! and knows no subdomains, ports or networks in `NO_PROXY`.

use std::env;
use std::net::IpAddr;

use ipnet::IpNet;
use ureq::Proxy;
use ureq::http::Uri;

use crate::{Error, Result};

pub fn for_url(url: &Uri) -> Result<Option<Proxy>> {
    choose(url, |name| env::var(name).ok())
}

fn choose(url: &Uri, variable: impl Fn(&str) -> Option<String>) -> Result<Option<Proxy>> {
    let setting = |prefix: &str| {
        let name = format!("{prefix}_proxy");
        let names = [name.clone(), name.to_uppercase()];
        let found = names.into_iter().find_map(|name| Some((variable(&name)?.trim().to_owned(), name)));
        found.filter(|(value, _)| !value.is_empty())
    };
    if setting("no").is_some_and(|(list, _)| list.split(',').any(|entry| exempts(entry.trim(), url))) {
        return Ok(None);
    }
    let Some((address, name)) = url.scheme_str().and_then(setting).or_else(|| setting("all")) else {
        return Ok(None);
    };
    // A machine behind a SOCKS proxy often has no name server, so the proxy looks up the host.
    let proxy = Proxy::new(&address.replacen("socks5://", "socks5h://", 1));
    // The address may hold a password, so the message leaves it out.
    let cause = || format!("{name} is not the address of an HTTP, HTTPS or SOCKS proxy");
    proxy.map(Some).map_err(|_| Error::wrong_value(cause()))
}

/// Whether an entry of `NO_PROXY` covers `url`.
fn exempts(entry: &str, url: &Uri) -> bool {
    let host = url.host().unwrap_or_default().to_lowercase();
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    if let Ok(network) = entry.parse::<IpNet>().or_else(|_| entry.parse::<IpAddr>().map(IpNet::from)) {
        return address.is_ok_and(|address| network.contains(&address));
    }
    let Ok(pattern) = entry.to_lowercase().parse::<Uri>() else { return false };
    let Some(domain) = pattern.host() else { return entry == "*" };
    let port = url.port_u16().unwrap_or(if url.scheme_str() == Some("https") { 443 } else { 80 });
    let covers_host = match domain.trim_start_matches('*') {
        suffix if suffix.starts_with('.') => host.ends_with(suffix),
        domain => host == domain || host.ends_with(&format!(".{domain}")),
    };
    covers_host
        && pattern.scheme().is_none_or(|scheme| Some(scheme) == url.scheme())
        && pattern.port_u16().is_none_or(|wanted| wanted == port)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(url: &str, variables: &[(&str, &str)]) -> Option<Proxy> {
        let variable = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
        choose(&url.parse().unwrap(), variable).unwrap()
    }

    #[test]
    fn the_scheme_and_lower_case_take_precedence() {
        let host = |url, variables: &[_]| chosen(url, variables).map(|proxy| proxy.host().to_owned());
        let variables = [("ALL_PROXY", "all"), ("HTTPS_PROXY", "upper"), ("https_proxy", "lower:8")];
        assert_eq!(host("https://hub.test", &variables).as_deref(), Some("lower"));
        assert_eq!(host("https://hub.test", &variables[..2]).as_deref(), Some("upper"));
        assert_eq!(host("http://hub.test", &variables).as_deref(), Some("all"));
        assert_eq!(host("http://hub.test", &variables[1..]), None);
        assert_eq!(host("http://hub.test", &[("HTTP_PROXY", "upper"), ("http_proxy", "")]), None);
    }

    #[test]
    fn no_proxy_covers_domains_ports_and_networks() {
        for (url, exempting, others) in [
            (
                "https://cdn.hub.test/a",
                "* HUB.test .hub.test *.hub.test cdn.hub.test:443 https://cdn.hub.test",
                "ub.test .cdn.hub.test hub.test:80 http://cdn.hub.test 10.0.0.0/8 /",
            ),
            ("http://10.1.2.3:8", "10.1.2.3 10.1.2.3:8 10.0.0.0/8", "10.1.2.4 10.1.2.3:9 10.2.0.0/16"),
            ("http://[::1]:8", "::1 [::1] [::1]:8 ::/64", "::2 localhost"),
        ] {
            let is_direct = |list: &str| chosen(url, &[("ALL_PROXY", "all"), ("NO_PROXY", list)]).is_none();
            for entry in exempting.split(' ') {
                assert!(is_direct(&format!("other, {entry}")), "{entry}");
            }
            assert!(!is_direct(&format!("{},", others.replace(' ', ","))), "{others}");
        }
    }
}
